// Reading the machine and the scheduler.

#include <catch2/catch.hpp>

#include "base/scheduler/host_list.hpp"
#include "launcher/plan/interfaces.hpp"
#include "launcher/plan/node_plan.hpp"
#include "launcher/plan/resources.hpp"
#include "launcher/scheduler/slurm.hpp"
#include "tests/support/temporary_folder.hpp"

using namespace ddp::launcher;
using ddp::expand_host_list;
using ddp::expand_task_counts;
using Names = std::vector<std::string>;

TEST_CASE("SLURM host lists expand as scontrol's do") {
  CHECK(expand_host_list("login") == Names{"login"});
  CHECK(expand_host_list("n[9-10,003]") == Names{"n9", "n10", "n003"});
  CHECK(expand_host_list("a[08-10],b[1-2]-x[1,3]") == Names{"a08", "a09", "a10", "b1-x1", "b1-x3", "b2-x1", "b2-x3"});
  for (const char* bad : {"", "a,", ",a", "a[", "a]", "a[]", "a[2-1]", "a[1-2-3]", "a[x]", "a[[1]]", "a[1,]",
                          "a[0-4294967295]", "a[1-999]b[1-999]"}) {
    CAPTURE(bad);
    CHECK_FALSE(expand_host_list(bad));
  }
}

TEST_CASE("SLURM task counts expand") {
  CHECK(expand_task_counts("2(x3),1") == std::vector{2, 2, 2, 1});
  for (const char* bad : {"", "2(x", "2(x)", "(x2)", "2(x3", "-1", "1(x4000000000)"})
    CHECK_FALSE(expand_task_counts(bad));
}

TEST_CASE("a step is read from the step's variables, and an interactive one is not a step") {
  ddp::Environment::Variables variables = {
      {"SLURM_JOB_ID", "7"},  {"SLURM_STEP_ID", "1"},          {"SLURM_STEP_NODELIST", "n[2-3]"},
      {"SLURM_PROCID", "2"},  {"SLURM_NODEID", "1"},           {"SLURM_STEP_TASKS_PER_NODE", "2,1"},
      {"SLURM_LOCALID", "0"}, {"SLURM_JOB_NODELIST", "n[1-9]"}};
  const auto step = detect_slurm_step(ddp::Environment(variables)).value();
  CHECK(step.nodes == Names{"n2", "n3"});
  CHECK(step.task_count == 3);
  CHECK(step.placement.tasks_on_node == 1);

  variables["SLURM_STEP_ID"] = "2";
  CHECK(detect_slurm_step(ddp::Environment(variables)).value().ports() != step.ports());
  variables["SLURM_NODEID"] = "2";
  CHECK_THROWS_WITH(detect_slurm_step(ddp::Environment(variables)), Catch::Contains("SLURM_NODEID is '2'"));
  variables["SLURM_STEP_ID"] = "4294967290";
  CHECK_FALSE(detect_slurm_step(ddp::Environment(variables)));
}

TEST_CASE("the tightest CPU quota on the way up counts") {
  const ddp::test::TemporaryFolder root;
  SECTION("cgroup v2") {
    root.write("proc/self/cgroup", "0::/pod/job\n");
    root.write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    CHECK_FALSE(cpu_quota(root.path()));
    root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
    root.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    CHECK(cpu_quota(root.path()) == 3);
  }
  SECTION("cgroup v1, in a container that sees its own group at the mount point") {
    root.write("proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n0::/\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    CHECK_FALSE(cpu_quota(root.path()));
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
    CHECK(cpu_quota(root.path()) == 2);
  }
}

TEST_CASE("one worker per CPU respects both the affinity and the quota") {
  const auto workers_with = [](std::optional<int> quota) {
    const JobSpec spec{.workers = {WorkerCount::Rule::per_gpu_else_cpu}};
    return plan_node(spec, {.cpus = {0, 1, 4, 5}, .cpu_quota = [=] { return quota; }}, {}).workers();
  };
  CHECK(workers_with(std::nullopt) == 4);
  CHECK(workers_with(3) == 3);
  CHECK(workers_with(64) == 4);
}

TEST_CASE("NCCL keeps InfiniBand, skips container bridges, and gets an exact name where a prefix would be ambiguous") {
  const auto variables_for = [](const Names& interfaces) {
    NetworkFacts facts;
    for (const auto& name : interfaces) {
      facts.interfaces.push_back({name, *ddp::net::Address::parse(name == "eth1" ? "10.0.0.1" : "10.9.9.9")});
    }
    return choose_interfaces({.own_address = "10.0.0.1", .failed_networks = {"NCCL"}}, false, facts,
                             ddp::Environment(ddp::Environment::Variables{{"GLOO_SOCKET_IFNAME", "mine"}}))
        .variables;
  };
  CHECK(variables_for({"eth0", "eth1", "ib0"}).empty());
  CHECK(variables_for({"lo", "docker0", "eth1"}).empty());
  CHECK(variables_for({"eth0", "eth1", "eth10"}) == ddp::Environment::Variables{{"NCCL_SOCKET_IFNAME", "=eth1"}});
}
