// Each rule for a failure, with an error that it must explain and a near miss that it must not.

#include "launcher/diagnosis/failure_rules.hpp"

#include <catch2/catch.hpp>
#include <csignal>

#include "launcher/diagnosis/stderr_tail.hpp"
#include "launcher/events/json_files.hpp"

using namespace ddp;
using namespace ddp::launcher;

namespace {

struct Failed {
  std::string error;
  ExitStatus status{.code = 1};
  std::function<void(Evidence&)> more;
};

bool is_explained_by(const std::string& rule, const Failed& failed) {
  const protocol::WorkerFailure failure{.rank = 1, .pid = 7, .status = failed.status, .error = excerpt(failed.error)};
  const JobSpec spec{.program = {.is_python_file = true}};
  const NodePlan plan{.local_world_size = 2};
  const gpu::WorkerGpu gpu;
  const Environment environment;
  Evidence evidence{failure, spec, plan, gpu, environment};
  evidence.stderr_tail = failed.error;
  if (failed.more) failed.more(evidence);
  return std::ranges::count(diagnose(evidence), rule, &Finding::rule) != 0;
}

void small_shm(Evidence& seen) { seen.memory.shm_size = 1 << 20; }
void oom_kill(Evidence& seen) { seen.memory.cgroup_kills = 1; }
void exited_with_3(Evidence& seen) { seen.python_end = {.exit_code = 3, .exit_place = "train.py:9 in main"}; }
auto with_xid(std::uint64_t code) {
  return [code](Evidence& seen) { seen.gpus.xids = {{.code = code}}; };
}
auto with_gpu(std::string lost) {
  return [lost = std::move(lost)](Evidence& seen) { seen.gpus.at_end[0].lost = lost; };
}

std::string dump(std::string_view outermost) {
  return fmt::format(
      "Fatal Python error: Segmentation fault\n\nStack (most recent call first):\n  File \"a.py\", line 3 in {}\n",
      outermost);
}

}  // namespace

TEST_CASE("every rule for a failure explains its error, and not a near miss") {
  constexpr ExitStatus kKilled{.signal = SIGKILL};
  constexpr ExitStatus kSegv{.signal = SIGSEGV};
  const std::string spawned = "torch.multiprocessing.spawn.ProcessRaisedException\n";
  const std::string in_use = "OSError: [Errno 98] Address already in use";
  const std::vector<std::tuple<std::string, Failed, Failed>> cases = {
      {"gpu_lost", {.more = with_gpu("NVML says so")}, {.more = with_gpu("")}},
      {"gpu_ecc", {"CUDA error: uncorrectable ECC error encountered"}, {"ECC mode is enabled"}},
      {"gpu_xid", {.more = with_xid(31)}, {.more = with_xid(45)}},
      {"out_of_memory", {"", kKilled, oom_kill}, {"ValueError: a bad batch", {.code = 1}, oom_kill}},
      {"shm_full",
       {"unable to write to file </torch_1_2>: No space left on device", {.code = 1}, small_shm},
       {"OSError: No space left on device: '/data/torch_cache/x'", {.code = 1}, small_shm}},
      {"disk_full", {"OSError: No space left on device: 'last.pt'"}, {"No space left on device: '/dev/shm/batch'"}},
      {"disk_full",
       {"PytorchStreamWriter failed writing file data/0: file write failed"},
       {"failed reading zip archive"}},
      {"disk_quota", {"OSError: [Errno 122] Disk quota exceeded"}, {"HTTPError: 429 API quota exceeded"}},
      {"gpu_out_of_memory", {"torch.OutOfMemoryError: CUDA out of memory."}, {"MemoryError: out of memory"}},
      {"invalid_device_ordinal", {"CUDA error: invalid device ordinal"}, {"CUDA error: invalid device function"}},
      {"own_workers", {spawned + in_use}, {spawned + "ValueError: a bad batch"}},
      {"duplicate_gpu", {"Duplicate GPU detected : rank 0 and rank 1"}, {"ValueError: duplicate key in the GPU table"}},
      {"collective_timeout",
       {"Timed out waiting 5000ms for recv operation to complete"},
       {"Timed out waiting 5000ms for the bucket"}},
      {"different_sizes",
       {"op.preamble.length <= op.nbytes. 8 vs 4"},
       {"The size of tensor a (3) must match the size of tensor b (4)"}},
      {"different_models",
       {"params[0] appears not to match sizes of the same param in process 0"},
       {"size mismatch for fc.weight"}},
      {"nccl_remote_error", {"ncclRemoteError: remote process exited"}, {"git: remote error"}},
      {"group_twice",
       {"trying to initialize the default process group twice!"},
       {"trying to backward through the graph twice"}},
      {"group_never",
       {"Default process group has not been initialized"},
       {"the tensor parallel group is not initialized"}},
      {"nested_launcher", {"File \"/torch/distributed/launcher/api.py\"\n" + in_use}, {in_use}},
      {"address_in_use", {in_use}, {"the name is already in use"}},
      {"missing_module",
       {"ModuleNotFoundError: No module named 'einops'"},
       {"Unable to import apex: No module named 'apex'"}},
      {"ascii_locale", {"'ascii' codec can't decode byte 0xc3"}, {"'utf-8' codec can't decode byte 0xff"}},
      {"empty_stdin", {"EOFError: EOF when reading a line"}, {"EOFError: Ran out of input"}},
      {"abort_at_exit",
       {"terminate called without an active exception", {.signal = SIGABRT}},
       {"terminate called without an active exception"}},
      {"native_crash", {dump("<module>"), kSegv}, {dump("<module>")}},
      {"crash_at_exit", {dump("close"), kSegv}, {dump("<module>"), kSegv}},
      {"exit_call", {"", {.code = 3}, exited_with_3}, {"", {.code = 1}, exited_with_3}},
  };
  for (const auto& [rule, hit, near_miss] : cases) {
    CAPTURE(rule);
    CHECK(is_explained_by(rule, hit));
    CHECK_FALSE(is_explained_by(rule, near_miss));
  }
}

TEST_CASE("an error file is dated by the worker's clock, not by the file server's") {
  const auto at = [](Duration since_epoch) { return std::chrono::system_clock::time_point(since_epoch); };
  const auto* file = R"({"message": {"extraInfo": {"timestamp": "1000"}}})";
  CHECK(date_error_file(file, at(1000s + 300ms)) == at(1000s + 300ms));
  CHECK(date_error_file(file, at(700s)) == at(1001s));
  CHECK(date_error_file(file, at(1300s)) == at(1001s));
  CHECK_FALSE(date_error_file(R"({"message": "plain"})", at(700s)));
}
