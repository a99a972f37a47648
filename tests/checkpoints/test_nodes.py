"""All nodes of a job start from the same checkpoint."""

import pytest
from checkpoints.saving import SHOW, TORN, WHOLE, put, visible, worker


@pytest.fixture
def hosts(lab):
    return lab.add_hosts("a", "b")


def start(hosts, *program, pattern="out/step-*"):
    flags = ["--nnodes=2", "--rdzv-endpoint=a", "--checkpoints", pattern, "--resume-with=${checkpoint}"]
    return [host.start(*flags, *program) for host in hosts]


def on_their_own_disks(hosts, *contents):
    out = hosts[0].folder / "out"
    out.mkdir()
    for host, files in zip(hosts, contents):
        (host.folder / host.name).mkdir()
        put(host.folder / host.name, files)
        host.configure(f"mount --bind {host.folder / host.name} {out}")
    return f"{out}/step-*"


def test_one_node_moves_a_torn_checkpoint_in_a_shared_folder(hosts):
    put(hosts[0].folder / "out", {"step-1": WHOLE, "step-2": TORN})
    jobs = [job.finish() for job in start(hosts, *SHOW)]
    assert [job.out for job in jobs] == ["given out/step-1 out/step-1\n"] * 2
    assert ["step-2" in job.err for job in jobs] == [True, False]


def test_the_newest_that_all_nodes_have_is_chosen(hosts):
    whole = {"step-1": WHOLE, "step-2": WHOLE, "step-3": WHOLE}
    jobs = start(hosts, *SHOW, pattern=on_their_own_disks(hosts, whole, {"step-1": WHOLE, "step-2": TORN}))
    assert all(job.finish().out.endswith("/step-1\n") for job in jobs)
    assert "step-3 is not used, since it is missing or incomplete on b" in jobs[0].err
    assert [visible(host.folder / host.name) for host in hosts] == [sorted(whole), ["step-1"]]


def test_if_there_is_none_every_node_says_why(hosts):
    for job in start(hosts, *SHOW, pattern=on_their_own_disks(hosts, {"step-1": WHOLE}, {})):
        assert "No complete checkpoint is on every node" in job.finish(1).err and job.out == ""
        assert "step-1 is missing or incomplete on b" in job.err


def test_a_node_without_the_flag_is_named(hosts):
    jobs = [*start(hosts[:1], *SHOW), hosts[1].start("--nnodes=2", "--rdzv-endpoint=a", "sleep", "1000")]
    assert all("b was started without --checkpoints" in job.finish(1).err for job in jobs)


def test_a_shard_that_another_node_dies_writing_tears_the_save_although_steps_went_on(hosts, script):
    script(
        worker("""
        if attempt > 0:
            sys.exit(say("given", sys.argv[-1]))
        for name in ("out/step-1", "out/step-2"):
            os.makedirs(name, exist_ok=True)
            shard = open(f"{name}/shard{rank}.pt", "wb", buffering=0)
            shard.write(b"a pickle")
            if (name, rank) != ("out/step-2", 1):
                shard.close()
            touch(f"{name}.{rank}".replace("out/", ""))
            wait_for(f"{name}.{1 - rank}".replace("out/", ""))
            for number in range(1, 6):
                step(number, 0.1)
        touch(f"stepped{rank}")
        wait_for("stepped1")
        sys.exit(3) if rank == 0 else time.sleep(1000)
    """)
    )
    jobs = start(hosts, "--max-restarts=1", "--shutdown-timeout=3", "worker.py")
    assert [job.finish().out for job in jobs] == ["given out/step-1\n"] * 2
    assert "out/step-2 is incomplete: the job died while writing it" in jobs[0].err
