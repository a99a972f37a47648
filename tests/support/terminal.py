"""A pseudo-terminal with a test at its keyboard."""

import fcntl
import os
import pty
import re
import select
import struct
import termios

from support.jobs import DDPLAUNCH, PATIENCE


class Terminal:
    def __init__(self, shell):
        self.shell = shell
        self.master, self.slave = pty.openpty()
        self.screen = ""
        self.resize(100)

    def start(self, *arguments, **options):
        return self.spawn(DDPLAUNCH, *arguments, **options)

    def spawn(self, *command, **options):
        def take_terminal():
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        return self.shell.spawn(*command, **streams | options, start_new_session=True, preexec_fn=take_terminal)

    def resize(self, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", 40, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        while not (match := re.search(pattern, self.screen)):
            assert select.select([self.master], [], [], PATIENCE)[0], f"expected {pattern!r} in {self.screen!r}"
            self.screen += os.read(self.master, 65536).decode()
        return match

    def close(self):
        os.close(self.master)
        os.close(self.slave)
