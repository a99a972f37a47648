"""Hosts in network namespaces, each with its own name, hosts file and interfaces, and no way out.

Every namespace is held by a process that ends with the test, so nothing is left on the machine.
"""

import contextlib
import os
import re
import signal
import subprocess

from support.jobs import Shell, clean_environment
from support.programs import SEARCH_PATH, skip_without

_AS_ROOT = os.geteuid() == 0
_USER = [] if _AS_ROOT else ["--user", "--preserve-credentials"]


def _hold(*unshare):
    holder = subprocess.Popen([*unshare, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    if not holder.stdout.readline():
        holder.communicate()
        raise PermissionError("cannot make namespaces")
    return holder


def _configure(prefix, script):
    subprocess.run([*prefix, "sh", "-ec", script], check=True, env=os.environ | {"PATH": SEARCH_PATH})


class Host(Shell):
    def __init__(self, lab, name, number):
        self.name = name
        self.number = number
        self._holder = _hold(*lab.enter, "unshare", "--net", "--uts", "--mount")
        self.pid = self._holder.pid
        environment = clean_environment(lab.folder) | {"HOME": str(lab.folder)}
        del environment["GLOO_SOCKET_IFNAME"]
        enter = ["nsenter", f"--target={self.pid}", *_USER, "--net", "--uts", "--mount", f"--wd={lab.folder}"]
        super().__init__(lab.folder, enter, environment)

        self._hosts_file = lab.folder / f"{name}.hosts"
        self.set_hosts_file("")
        (lab.folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        self.configure(f"""
            hostname {name}
            ip link set lo up
            mount --bind {name}.hosts /etc/hosts
            mount --bind nsswitch.conf /etc/nsswitch.conf""")

    def configure(self, script):
        _configure(self.prefix, script)

    def set_hosts_file(self, text):
        # PyTorch's store looks up every peer that it accepts, as a mapped address.
        self._hosts_file.write_text(f"127.0.0.1 localhost\n::ffff:127.0.0.1 mapped\n{text}\n")

    def address(self, network=0):
        return f"10.77.{network}.{self.number}"

    def address6(self, network=0):
        return f"fd77:{network + 1}::{self.number}"

    def black_hole(self, interface="eth*"):
        """Drops all its traffic without a word."""
        self._drop(f'iifname "{interface}"', f'oifname "{interface}"')

    def ignore(self, others, incoming=True, outgoing=True):
        """Drops what comes from those hosts, or goes to them."""
        addresses = "{" + ", ".join(host.address() for host in others) + "}"
        self._drop(incoming and f"ip saddr {addresses}", outgoing and f"ip daddr {addresses}")

    def _drop(self, incoming, outgoing):
        skip_without("nft")
        self.configure(f"""nft -f - <<END
            table inet hole {{
              chain incoming {{ type filter hook input priority 0; {f"{incoming} drop;" if incoming else ""} }}
              chain outgoing {{ type filter hook output priority 0; {f"{outgoing} drop;" if outgoing else ""} }}
            }}\nEND""")

    def reject(self, port):
        """Answers whatever comes to that TCP port with a reset, as a firewall does while it reloads."""
        skip_without("nft")
        self.configure(f"""nft -f - <<END
            table inet hole {{
              chain incoming {{ type filter hook input priority 0; tcp dport {port} counter reject with tcp reset; }}
            }}\nEND""")

    def rejected(self):
        rules = self.spawn("nft", "list", "ruleset", env={"PATH": SEARCH_PATH}).finish().out
        return int(re.search(r"packets (\d+)", rules)[1])

    def processes(self):
        """Those that were started on this host, and their descendants."""

        def is_here(pid):
            with contextlib.suppress(OSError):
                return os.readlink(f"/proc/{pid}/ns/net") == os.readlink(f"/proc/{self.pid}/ns/net")

        return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and int(pid) != self.pid and is_here(pid)]

    def signal_all(self, number):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    @contextlib.contextmanager
    def suspended(self):
        """Stops every process, as `scontrol suspend` does."""
        self.signal_all(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal_all(signal.SIGCONT)

    def listening(self):
        """The addresses and ports of its TCP listeners."""
        return sorted(line.split()[3] for line in self.spawn("ss", "-Htln").finish().lines)

    def heal(self):
        self.configure("nft delete table inet hole")

    def close(self):
        super().close()
        self._holder.communicate()


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self._switch = _hold("unshare", "--net", *([] if _AS_ROOT else ["--map-root-user"]))
        self.enter = ["nsenter", f"--target={self._switch.pid}", *_USER, "--net"]
        self._bridges = set()
        self.hosts = []

    def add_host(self, name, networks=(0,), ipv4=True, ipv6=False):
        """Its interfaces eth0, eth1, ... are on `networks`, in that order."""
        host = Host(self, name, len(self.hosts) + 1)
        self.hosts.append(host)
        for index, network in enumerate(networks):
            if network not in self._bridges:
                self._bridges.add(network)
                _configure(self.enter, f"ip link add net{network} up type bridge mcast_snooping 0")
            port = f"h{host.number}n{network}"
            _configure(self.enter, f"ip link add {port} type veth peer name eth{index} netns {host.pid}")
            _configure(self.enter, f"ip link set {port} master net{network} up")
            host.configure(f"""
                ip link set eth{index} addrgenmode none up
                {f"ip address add {host.address(network)}/24 dev eth{index}" if ipv4 else ""}
                {f"ip address add {host.address6(network)}/64 dev eth{index} nodad" if ipv6 else ""}""")
        return host

    def add_hosts(self, *names, **options):
        """Hosts that know each other by name, and their own name as 127.0.1.1, like a stock Debian."""
        hosts = [self.add_host(name, **options) for name in names]
        for host in hosts:
            host.set_hosts_file(
                "\n".join(f"{'127.0.1.1' if each is host else each.address()} {each.name}" for each in hosts)
            )
        return hosts

    def close(self):
        for host in self.hosts:
            host.close()
        self._switch.communicate()
