"""ddp::init() in its surroundings."""

import signal
import socket

import pytest
from collectives.ranks import WORKER, Ranks, fields, rank_variables, variables_for

from support.jobs import free_port, until
from support.mpi import MPIRUNS, mpirun

HELLO = [WORKER, "hello", "host"]


def test_no_launcher_gives_a_group_of_one(ranks):
    said = fields(ranks.alone(HELLO).out)
    assert (said["rank"], said["size"], said["host"], said["device"]) == ("0", "1", "local", "none")


def test_a_partial_environment_names_the_missing_variable(ranks):
    variables = rank_variables(0, 2, 1)
    del variables["MASTER_PORT"]
    assert "MASTER_PORT is not set" in ranks.alone(HELLO, variables, status=1).err


def test_rank_0_hosts_the_store_and_init_twice_is_the_same_group(ranks):
    said = [fields(job.out) for job in ranks.run(3, HELLO)]
    assert [(s["rank"], s["size"], s["sum"], s["host"]) for s in said] == [
        (r, "3", "3", "shared_memory") for r in "012"
    ]


def test_an_explicit_address_with_rank_0_last(shell):
    port = free_port()
    jobs = [shell.spawn(WORKER, "explicit", "host", "localhost", port, rank, 3) for rank in (2, 1, 0)]
    assert [fields(job.finish().out)["sum"] for job in jobs] == ["3", "3", "3"]


def test_a_forked_childs_exit_leaves_the_group_alone(ranks):
    jobs = ranks.run(2, [WORKER, "fork", "host"], {"ASAN_OPTIONS": "detect_leaks=0"})
    assert [fields(job.out)["sum"] for job in jobs] == ["1", "1"]


@pytest.mark.parametrize("mpi", MPIRUNS)
def test_the_tasks_of_mpirun_form_a_group_for_each_of_their_programs(lab, mpi):
    twice = ["sh", "-c", '"$@" && "$@"', "sh"]
    said = [fields(line) for line in mpirun(mpi, lab.add_hosts("one"), {"one": 3}, *twice, *HELLO).finish().lines]
    assert sorted((each["rank"], each["local"], each["sum"]) for each in said) == [(r, r, "3") for r in "001122"]


@pytest.mark.parametrize("mpi", MPIRUNS)
def test_the_tasks_of_mpirun_on_several_nodes_need_an_address(lab, mpi):
    hosts = lab.add_hosts("one", "two")
    slots = {"one": 2, "two": 1}
    refused = mpirun(mpi, hosts, slots, *HELLO).finish(None)
    assert refused.status != 0 and "has started 3 tasks on several nodes" in refused.err
    said = map(fields, mpirun(mpi, hosts, slots, "MASTER_ADDR=one", "MASTER_PORT=29500", *HELLO).finish().lines)
    assert [(each["local"], each["sum"]) for each in said] == [("0", "3"), ("1", "3"), ("0", "3")]
    assert mpirun(mpi, hosts, slots, "WORLD_SIZE=1", *HELLO).finish().out.count("size=1 ") == 3


def start_task(shell, rank, command=HELLO, **variables):
    names = ("RANK", "LOCAL_RANK", "SIZE", "LOCAL_SIZE")
    task = {f"OMPI_COMM_WORLD_{name}": value for name, value in zip(names, (rank, rank, 2, 2))}
    return shell.spawn(*command, env=task | variables)


def start_other_store(shell, port):
    job = shell.start("--master-port", port, "sh", "-c", "echo serving; exec sleep 1000")
    job.expect("^serving")
    return job


def test_a_task_outlasts_the_store_of_the_program_before_it(shell):
    port = free_port()
    old = start_other_store(shell, port)
    early = start_task(shell, 1, MASTER_PORT=port)
    until(lambda: shell.spawn("ss", "-Htn", f"dport = :{port}").finish().out.count("ESTAB") == 2, "its connections")
    old.signal(signal.SIGTERM)
    old.finish(None)
    assert [fields(job.finish().out)["sum"] for job in (start_task(shell, 0, MASTER_PORT=port), early)] == ["1", "1"]


def test_tasks_move_on_from_a_port_that_another_job_holds(lab):
    host = lab.add_host("alone", networks=())
    (first_port,) = start_task(host, 1, DDP_TIMEOUT=0.01).finish(1).expect(r"any of the ports (\d+), ")
    start_other_store(host, first_port)
    assert [fields(job.finish().out)["sum"] for job in [start_task(host, rank) for rank in (1, 0)]] == ["1", "1"]


def test_a_second_program_of_the_same_step_is_refused_while_the_first_runs(lab):
    host = lab.add_host("alone", networks=())
    first = [start_task(host, rank, [WORKER, "skip-barrier", "host"]) for rank in range(2)]
    first[0].expect("sum=1")
    assert "another program of this step is running" in start_task(host, 0).finish(1).err


def test_a_rank_that_never_comes_is_named_to_all_who_came(shell):
    port = free_port()
    patient = shell.spawn(*HELLO, env=rank_variables(1, 3, port))
    first = shell.spawn(*HELLO, env=rank_variables(0, 3, port) | {"DDP_TIMEOUT": 11})
    first.expect("^ddp: init at .* on rank 0: waiting for rank 2 after 10 s$")
    for job in (first, patient):
        assert "timed out after 11 s waiting for rank 2;" in job.finish(1).err


def test_an_absent_store_is_named(ranks):
    port = free_port()
    job = ranks.alone(HELLO, rank_variables(1, 2, port) | {"DDP_TIMEOUT": "0.1"}, status=1)
    assert f"store at 127.0.0.1:{port}" in job.err
    assert "rank 0 has started" in job.err


def test_a_taken_port_is_named(ranks):
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = ranks.alone(HELLO, rank_variables(0, 2, server.getsockname()[1]), status=1)
    assert "Address already in use; choose another port (MASTER_PORT)" in job.err


def test_ranks_that_disagree_on_the_world_size_are_told(ranks):
    _, second = ranks.start(2, HELLO, per_rank=lambda rank: {"WORLD_SIZE": 2 + rank})
    assert "the world size is 2 on rank 0 but 3 on rank 1" in second.finish(1).err


def test_ranks_of_different_agents_are_on_different_nodes(ranks):
    jobs = ranks.run(3, HELLO, per_rank=lambda rank: {"GROUP_RANK": str(rank // 2)})
    assert {(fields(job.out)["host"], fields(job.out)["sum"]) for job in jobs} == {("gloo", "3")}


def test_gloos_interface_variable_is_honoured(ranks):
    ranks.scenario("gloo", 2, "hello", GLOO_SOCKET_IFNAME="lo")
    for job in ranks.run(2, HELLO, {**variables_for("gloo"), "GLOO_SOCKET_IFNAME": "absent0"}, status=1):
        assert "GLOO_SOCKET_IFNAME names 'absent0', but the interfaces that are up" in job.err


def start_on(hosts, command, **variables):
    """One rank on each. The first host reaches its own store through 127.0.1.1, as a stock Debian does."""
    meeting = {"WORLD_SIZE": len(hosts), "MASTER_ADDR": hosts[0].name, "MASTER_PORT": 29500} | variables
    return [host.spawn(*command, env=meeting | {"RANK": rank}) for rank, host in enumerate(hosts)]


def test_hosts_that_share_a_kernel_are_nodes_and_a_loopback_name_is_no_trap(lab):
    hosts = lab.add_hosts("one", "two", "three")
    hosts[1].configure("hostname one")
    said = [fields(job.finish().out) for job in start_on(hosts, HELLO)]
    assert [(each["host"], each["sum"]) for each in said] == [("gloo", "3")] * 3


def test_hosts_with_only_ipv6(lab):
    hosts = lab.add_hosts("one", "two", ipv4=False, ipv6=True)
    jobs = start_on(hosts, HELLO, MASTER_ADDR=hosts[0].address6())
    assert [fields(job.finish().out)["sum"] for job in jobs] == ["1", "1"]


def test_a_host_that_is_cut_off_is_named_and_gives_up_itself(lab):
    hosts = lab.add_hosts("one", "two", "three")
    jobs = start_on(hosts, [WORKER, "loop", "host", "with-short-timeout"])
    for job in jobs:
        job.expect("running")
    hosts[2].black_hole()
    for job in jobs[:2]:
        assert "timed out after 4 s waiting for rank 2 (three, " in job.finish(1).err
    assert "timed out after 4 s" in jobs[2].finish(1).err


def test_a_dev_shm_of_64_mb_is_enough_and_stays_empty(lab):
    host = lab.add_host("small", networks=())
    host.configure("mount -t tmpfs -o size=64m none /dev/shm")
    Ranks(host).scenario("shared_memory", 5, "conformance", 3, 9)
    for job in Ranks(host).start(3, [WORKER, "loop", "host"]):
        job.expect("running|lost peer")
        job.signal(signal.SIGKILL)
    assert host.spawn("ls", "-A", "/dev/shm").finish().out == ""
