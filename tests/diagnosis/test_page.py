"""`ddplaunch status --html`, as Chromium shows it."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from support.browser import Browser
from support.jobs import SANITIZED, until
from support.lab import Lab
from support.programs import skip_without
from support.run_folders import LEDGER, START, RunFolder, cause, finding, metrics_row, rank_columns

# An element's left and right ends, in percent of the time axis.
ALONG_THE_AXIS = """(() => {
    const axis = document.querySelector('.axis > svg').getBoundingClientRect(), own = e.getBoundingClientRect();
    return [own.left, own.right].map(x => Math.round(100 * (x - axis.left) / axis.width));
})()"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    skip_without("chromium", "ip", "unshare", "hostname")
    try:
        lab = Lab(tmp_path_factory.mktemp("browser"))
    except PermissionError:
        pytest.skip("needs root or unprivileged user namespaces")
    with contextlib.closing(lab), contextlib.closing(Browser(lab.add_host("browser", networks=()))) as chromium:
        yield chromium


@pytest.fixture
def show(shell, browser):
    def write_and_open(*words, on=shell):
        assert not on.run("status", *words, "--html", "page.html", env={"TZ": "UTC"}).out
        browser.open(shell.folder / "page.html")
        assert browser.ask("document.documentElement.scrollWidth <= innerWidth")
        return browser

    return write_and_open


def test_a_night_with_a_restart_a_hang_and_a_slow_rank(show, tmp_path):
    run = RunFolder(tmp_path / "run").event(360, "finding", "", finding=finding("slow_rank", "rank 2 is slow"))
    run.restart(900, 1, cause("ValueError: bad batch"))
    run.event(1800, "hang", "No progress", findings=[], lasted=360).event(2160, "hang_over", "on again")
    for at in (2400, 2500):
        run.event(at, "pace", "", finding=finding("periodic_pause", "rank 0 saves"))
    run.end(3600, "worker_failed", "job failed", cause=cause("KeyError: 7"), exit_status=1, restarts=1, ledger=LEDGER)
    ranks = [rank_columns(rank, columns=30, waiting=0 if rank == 2 else 0.4) for rank in range(4)]
    page = show(run.timeline(3600, ranks, started=START + 360, step=70, metrics={"loss": 0.5}).path)

    assert page.texts("h1") == ["night failed, status 1"] and "rank 1: KeyError: 7" in page.texts(".box")[0]
    assert page.texts(".tiles dd") == ["1h 00m", "83%", "1", "70", "0.5"]
    legend = ["start-up 1m 00s 2%", "training 50m 00s 83%", "stalled 5m 00s 8%", "recovery 4m 00s 7%"]
    assert page.texts(".legend li") == legend
    assert page.each(".ledger i", "Math.round(100 * e.offsetWidth / e.parentNode.offsetWidth)") == [2, 83, 8, 7]
    assert page.texts("#findings summary") == [
        "slow_rank rank 2 is slow. At 08:06:00",
        "periodic_pause rank 0 saves. At 08:40:00, and 1 more",
    ]
    assert page.each("rect.attempt", ALONG_THE_AXIS) == [[0, 25], [25, 100]]
    assert page.each(".failure line", ALONG_THE_AXIS) == [[25, 25], [100, 100]]
    assert page.each("rect.hang", ALONG_THE_AXIS) == [[40, 60]]
    assert page.texts("#timeline .axis text") == ["08:10", "08:20", "08:30", "08:40", "08:50", "09:00"]
    assert page.texts("#events pre")[:3] == ["rank 1 failed; restart 1", "ValueError: bad batch", "No progress"]

    assert page.each(".wait path", ALONG_THE_AXIS) == [[10, 60]] * 4
    shades = page.each(".wait path", "+getComputedStyle(e).opacity")
    assert 0 < shades[2] < shades[0] / 4
    assert page.texts(".heat") == ["rank 0 n0 40%", "rank 1 n0 40%", "rank 2 n0 0%", "rank 3 n0 40%"]
    page.ask("document.querySelector('label[for=pace]').click()")
    assert page.texts(".heat .side") == ["500 ms"] * 4


def test_a_real_pytorch_job_that_restarts(show, torch_shell):
    line = ["--preload=torch,torch._dynamo", "--nproc-per-node=3", "--max-restarts=1", "--log-dir=logs"]
    torch_shell.run(*line, Path(__file__).with_name("eventful.py"), 30)
    page = show("logs", on=torch_shell)
    assert page.texts(".tiles dd")[2:4] == ["1", "30"] and page.texts(".metric .name") == ["loss"]
    assert len(page.texts("rect.attempt")) == 2 and "sample 4711 is corrupt" in page.texts(".error")[0]
    assert [row.split()[1] for row in page.texts(".heat")] == ["0", "1", "2"]


def test_a_folder_of_each_release(show):
    for folder in (Path(__file__).parent / "released").glob("*/run"):
        page = show(folder)
        assert page.texts("h1") == ["demo failed, status 3"] and page.texts(".error") == ["bad batch"]
        assert len(page.texts("rect.attempt")) == len(page.texts(".metric circle")) == 2


def test_a_running_job_by_its_id_or_its_folder(show, host):
    worker = """echo '{"step": 5, "loss": 2}' > $DDP_REPORT_FILE; exec sleep 1000"""
    host.start("--rdzv-id=live", "sh", "-c", worker)
    (file,) = until(lambda: [each for each in host.folder.glob("*/*/metrics.jsonl") if each.stat().st_size], "a report")
    assert json.loads(host.run("status", "--json").out)["log_folder"] == str(file.parent)
    for words in ([], ["live"], [file.parent]):
        page = show(*words, on=host)
        assert page.texts("h1") == ["live running"] and page.texts(".tiles dd")[-2:] == ["5", "2"]

    host.start("--rdzv-id=bare", "--log-dir=/dev/null", "sh", "-c", "echo up; exec sleep 1000").expect("^up")
    assert "--html shows one job" in host.run("status", "--html=x", status=2).err
    assert "job bare has no log folder" in host.run("status", "bare", "--html=x", status=1).err
    assert "no job of yours matches 'other'" in host.run("status", "other", "--html=x", status=1).err


def test_users_text_stays_text(show, tmp_path):
    text = "</title></style></pre>\"'><script>document.title=1</script><img src=x>&amp;<!--{}"
    run = RunFolder(tmp_path / "<u>", job=text, command=[text.replace("'", "")]).report(1, 1, **{text: 1})
    run.restart(2, 1, cause(text, findings=[finding(text, text, text, text)])).event(4, "hang", text)
    run.end(60, "worker_failed", text, cause=cause(text), ledger={text: 60})
    page = show(run.timeline(60, [rank_columns(0) | {"host": text[:60]}]).path)
    assert page.ask("document.title") == f"{text}: failed" and not page.each("script, img, u", "1")
    for selector in ("h1", ".box", "dt", ".legend li", "summary", ".finding p", ".metric .name", ".error", "#end"):
        assert any(text in shown for shown in page.texts(selector)), selector
    assert page.each(".ledger i", "e.title") == page.each("rect.hang title", "e.textContent") == [text]
    assert text[:60] in page.texts(".heat .name")[0] and text.replace("'", "") in page.texts(".command")[0]

    # Even an element that got in could do nothing.
    page.ask("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'}))")
    assert page.ask("window.ran") is None


def test_many_steps_lose_no_spike_no_nan_and_no_rare_metric(show, tmp_path):
    steps = 10_000 if SANITIZED else 100_000
    odd = {steps // 4 + 1: 9, steps // 2 + 1: None, steps // 2 + 2: None, 3 * steps // 4 + 1: -3}
    rows = (metrics_row(3600 * step / steps, step, loss=odd.get(step, 1)) for step in range(steps))
    run = RunFolder(tmp_path / "run").report(360, 0, accuracy=0.75).append("metrics.jsonl", "".join(rows))
    page = show(run.end(3600).path)
    loss = f"loss last 1 -3 to 9 2 not finite, first at step {steps // 2 + 1}"
    assert " ".join(page.texts(".metric .name, .metric .side")) == f"{loss} accuracy last 0.75"
    assert page.each(".nan", ALONG_THE_AXIS) == [[50, 50]] and page.each(".metric circle", ALONG_THE_AXIS) == [[10, 10]]
    band, line = page.each(".metric path:not(.nan)", "e.getBBox().height")[:2]
    assert band > 80 > line
    assert (tmp_path / "page.html").stat().st_size < 100_000


def test_of_1024_ranks_those_that_differ_get_rows_and_all_are_listed(show, tmp_path):
    ranks = [rank_columns(rank, columns=8 if SANITIZED else 60) for rank in range(1024)]
    ranks[700]["waiting"] = [0] * len(ranks[700]["waiting"])
    ranks[33]["loading"][5] = 0.9
    ranks[1023]["step_time"] = [None, 0.5]
    page = show(RunFolder(tmp_path / "run").end(3600).timeline(3600, ranks).path)
    rows = page.texts(".heat")
    assert rows[:3] == ["rank 33 n4 40%", "rank 700 n87 0%", "ranks 0-63 8 nodes 40%"] and len(rows) == 18
    page.ask("document.querySelector('#ranks summary').click()")
    table = page.texts("#ranks tr")
    assert (len(table), table[701]) == (1025, "700 n87 0% 500 ms 5%")


def test_a_page_is_bounded_and_says_what_it_leaves_out(show, tmp_path):
    run = RunFolder(tmp_path / "run")
    for number in range(1, 1101):
        run.restart(2 * number, number, cause(f"error {number}", findings=[finding("rule", f"cause {number}")]))
        run.report(2 * number, number, **{f"m{number}": None if number == 900 else 1})
    page = show(run.restart(2300, 1101, cause("start" + "x" * 1_000_000 + "end")).path)
    errors = page.texts(".error")
    assert (errors[0], errors[-2]) == ("error 1", "error 1100") and re.fullmatch(r"startx+ \[...\] x+end", errors[-1])
    assert page.texts("#events > p") == ["1001 more are only in events.jsonl."]
    assert "102 more attempts" in page.texts(".attempts .side")[0]
    assert page.texts(".metric .name")[:2] == ["m900", "m1"] and page.texts("#metrics summary") == ["952 more"]
    assert "Only the first 1000 metrics' names" in page.texts("#omissions")[0]
    assert (tmp_path / "page.html").stat().st_size < 600_000


def test_a_page_that_cannot_be_made_or_written(shell, tmp_path):
    run = RunFolder(tmp_path / "run")
    assert "cannot write no/page: No such file" in shell.run("status", run.path, "--html=no/page", status=1).err
    assert "No space left" in shell.run("status", run.path, "--html=/dev/full", status=1).err
    (tmp_path / "page").write_text("the old page")
    assert "newer ddplaunch" in shell.run("status", run.timeline(1, version=2).path, "--html=page", status=1).err
    assert (tmp_path / "page").read_text() == "the old page"
