"""The launcher on a terminal."""

import re
import signal
import termios

import pytest

from support.terminal import Terminal


@pytest.fixture
def terminal(shell):
    terminal = Terminal(shell)
    yield terminal
    terminal.close()


def test_workers_see_a_terminal_and_lines_carry_their_rank(terminal):
    job = terminal.start("--nproc-per-node=2", "sh", "-c", r"[ -t 1 ] && [ -t 2 ] && printf '\033[32mgreen\033[0m\n'")
    terminal.expect("succeeded")
    lines = [line for line in terminal.screen.split("\r\n") if not line.startswith("ddplaunch: ")]
    assert sorted(filter(None, lines)) == [f"[{rank}] \x1b[32mgreen\x1b[0m" for rank in range(2)]
    job.finish()


def test_one_worker_has_no_prefix_and_its_stdio_is_line_buffered(terminal):
    terminal.start("sed", "s/in/out/")  # Into a pipe, it would hold its output back.
    terminal.type("in\n")
    terminal.expect("\nout\r\n")


def test_a_progress_bar_keeps_its_prefix(terminal):
    terminal.start("--nproc-per-node=2", "sh", "-c", r"[ $RANK = 1 ] && printf '\r1/3\r2/3'; exec sleep 1000")
    terminal.expect(r"\r\[1\] 1/3\r\[1\] 2/3$")


def test_workers_follow_the_windows_size(terminal):
    terminal.start("sh", "-c", "while sleep 0.05; do stty size <&1; done")
    terminal.expect("40 100")
    terminal.resize(132)
    terminal.expect("40 132")


def test_the_prefix_is_taken_off_the_width(terminal):
    terminal.start("--nproc-per-node=2", "sh", "-c", "echo $COLUMNS $(stty size <&2)", env={"COLUMNS": 100})
    terminal.expect(r"\[1\] 96 40 96")


@pytest.mark.parametrize("flags", [[], ["--stdin-rank=1"], ["--local-ranks-filter=0"], ["--redirects=3"]])
def test_breakpoint_works_on_any_rank(terminal, script, flags):
    script("""
        import os
        answer = 6 * 7
        if os.environ["RANK"] == "1":
            breakpoint()
        print("went on")
    """)
    job = terminal.start("--nproc-per-node=2", *flags, "worker.py")
    terminal.expect(r"\[1\] (\x1b\[\?\d+h)?\(Pdb\) ")
    terminal.type("p answer + 1000\n")
    terminal.expect(r"1042\r\n(?s:.*)\(Pdb\) ")
    terminal.type("c\n")
    terminal.expect("succeeded")
    job.finish()


def test_debuggers_on_every_rank_take_turns(terminal, script):
    script("""
        import os
        rank = int(os.environ["RANK"])
        breakpoint()
        print("went on")
    """)
    job = terminal.start("--nproc-per-node=2", "worker.py")
    terminal.expect(r"(?s)worker.py\(.*worker.py\(")
    order = []
    for question in range(6):
        terminal.expect(rf"(?s)(\(Pdb\) .*){{{question + 1 + question // 3}}}")
        terminal.type(f"p 100 * {question + 1} + rank\n")
        order.append(terminal.expect(rf"{question + 1}0(\d)\r\n")[1])
        if question % 3 == 2:
            terminal.type("c\n")
    assert "".join(order) in ("000111", "111000")
    job.finish()


QUESTION = """
    import os
    print("asking")
    try:
        answer = input("Go on? ")
    except EOFError:
        raise ValueError("this needs an answer")
    print("rank", os.environ["RANK"], "got", answer)
"""


def test_a_question_on_every_rank_is_asked_of_one_at_a_time(terminal, script):
    job = terminal.start("--nproc-per-node=3", script(QUESTION))
    terminal.expect("(?s)(asking.*){3}")
    for turn in range(3):
        terminal.expect(rf"(?s)(Go on\? .*){{{turn + 1}}}")
        askers = re.findall(r"\[(\d)\] Go on", terminal.screen)
        assert len(askers) == turn + 1
        terminal.type(f"yes{turn}\n")
        terminal.expect(rf"rank {askers[-1]} got yes{turn}")
    job.finish()


def test_a_rank_that_waits_for_its_turn_can_time_out(terminal, script):
    script("""
        import os, signal, time
        def give_up(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, give_up)
        if os.environ["RANK"] == "1":
            while not os.path.exists("asked"):
                time.sleep(0.01)
            signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            input("Go on? ")
        except TimeoutError:
            print("gave up")
    """)
    job = terminal.start("--nproc-per-node=2", "worker.py")
    terminal.expect(r"\[0\] Go on")
    (terminal.shell.folder / "asked").touch()
    terminal.expect(r"\[1\] gave up")
    terminal.type("\n")
    job.finish()


def test_a_question_to_an_empty_stdin_is_explained(shell, script):
    script("y\ny\n", "answers")
    with open(shell.folder / "answers") as answers:
        job = shell.run("--nproc-per-node=2", script(QUESTION), stdin=answers, status=1)
    job.expect(r"(?s)Cause: rank 1 asked for input, but its stdin is empty.*--stdin-rank 1")
    assert "stdin" not in shell.run("worker.py", status=1).err  # Rank 0 has the launcher's own, empty as that is.


def test_ctrl_c_reaches_each_rank_once_and_the_terminal_is_left_sane(terminal, script):
    script("""
        import os, signal, time, tty
        signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
        if os.environ["RANK"] == "0":
            tty.setcbreak(0)
        print("ready")
        time.sleep(1000)
    """)
    before = termios.tcgetattr(terminal.slave)
    job = terminal.start("--nproc-per-node=2", "--shutdown-timeout=1000", "worker.py")
    terminal.expect("(?s)ready.*ready")
    terminal.type("\x03")
    terminal.expect("(?s)interrupted.*interrupted")
    terminal.type("\x03")
    job.finish(128 + signal.SIGINT)
    terminal.expect("stopped by SIGINT")
    assert terminal.screen.count("interrupted") == 2
    assert termios.tcgetattr(terminal.slave) == before
