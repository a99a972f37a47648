#include "launcher/diagnosis/gpu_rules.hpp"

#include <algorithm>
#include <array>

namespace ddp::launcher {
namespace {

constexpr std::uint64_t kLargeShare = 10;  // Strangers that hold less than a tenth of a GPU are not the problem.

bool is_its_gpu(const Evidence& seen, unsigned index) { return !seen.gpu.device || seen.gpu.device->index == index; }

std::string binding(const Evidence& seen) {
  const auto visible =
      seen.gpu.visible_devices ? seen.gpu.visible_devices : seen.environment.get("CUDA_VISIBLE_DEVICES");
  return fmt::format("it has LOCAL_RANK={} and {}", seen.spec.gpus.virtual_local_rank ? 0 : seen.failure.local_rank,
                     visible ? "CUDA_VISIBLE_DEVICES=" + *visible
                             : fmt::format("sees {}", count_of(std::ssize(seen.plan.gpus), "GPU")));
}

/// Faults of the program, which leave the GPU fit for use.
bool is_programs_xid(std::uint64_t code) {
  return std::ranges::count(std::array{13U, 31U, 43U, 45U, 68U, 109U}, code) != 0;
}

}  // namespace

Finding lost_gpu_finding(unsigned index, const std::string& sign) {
  return {"gpu_lost", fmt::format("GPU {} is lost", index), sign,
          "take the node out of service; it needs a GPU reset or a reboot"};
}

Match gpu_lost(const Evidence& seen) {
  for (const auto& [index, usage] : seen.gpus.at_end) {
    if (!usage.lost.empty() && is_its_gpu(seen, index)) return lost_gpu_finding(index, usage.lost);
  }
  return std::nullopt;
}

Match gpu_memory_errors(const Evidence& seen) {
  constexpr std::string_view kRemedy = "have the GPU reset, and checked with `nvidia-smi -q -d ECC,ROW_REMAPPER`";
  for (const auto& [index, usage] : seen.gpus.at_end) {
    const auto before = seen.gpus.at_start.find(index);
    if (!is_its_gpu(seen, index) || before == seen.gpus.at_start.end()) continue;
    if (usage.uncorrected_errors <= before->second.uncorrected_errors) continue;
    return Finding{"gpu_ecc", fmt::format("the memory of GPU {} is faulty", index),
                   fmt::format("its count of uncorrected ECC errors rose from {} to {}",
                               before->second.uncorrected_errors, usage.uncorrected_errors),
                   std::string(kRemedy)};
  }
  const auto sign = says(seen, {"uncorrectable ecc error", "cudaerroreccuncorrectable"});
  if (sign.empty()) return std::nullopt;
  return Finding{"gpu_ecc", "a GPU's memory is faulty", sign, std::string(kRemedy)};
}

Match gpu_event(const Evidence& seen) {
  auto events = seen.gpus.xids;
  // The rule for lost GPUs speaks for those that fell off the bus.
  std::erase_if(events, [&](const gpu::Xid& xid) {
    return (seen.gpu.device && !seen.gpu.device->is_at(xid.gpu, xid.instance)) || xid.code == kXidOfAKill ||
           xid.code == kXidOffTheBus;
  });
  if (events.empty()) return std::nullopt;
  const auto [index, code, instance] =
      *std::ranges::min_element(events, {}, [](const gpu::Xid& xid) { return is_programs_xid(xid.code); });
  const auto evidence = fmt::format("the driver reported {} on GPU {}", describe_xid(code), index);
  if (!is_programs_xid(code)) {
    return Finding{"gpu_xid", fmt::format("a fault of GPU {} or its driver", index), evidence,
                   "see `dmesg` for the Xid, and keep jobs off this node until it is checked", true};
  }
  return Finding{"gpu_xid", "a bug in a CUDA kernel, such as an index out of range", evidence,
                 "run with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer", true};
}

Match gpu_out_of_memory(const Evidence& seen) {
  auto sign = says(seen, {"cuda out of memory", "cuda error: out of memory", "cudaerrormemoryallocation",
                          "cublas_status_alloc_failed"});
  if (sign.empty()) return std::nullopt;
  std::string remedy = "lower the batch size, or try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
  for (const auto& [index, usage] : seen.gpus.at_end) {
    if (!is_its_gpu(seen, index) || usage.holders.empty()) continue;
    const auto [pid, bytes] =
        *std::ranges::max_element(usage.holders, {}, [](const auto& holder) { return holder.second; });
    sign += fmt::format("; pid {}, which is not of this job, holds {} on GPU {}", pid, format_bytes(bytes), index);
    const bool is_surely_its = seen.gpu.device || seen.gpus.at_end.size() == 1;
    if (is_surely_its && usage.memory_total && usage.listed_bytes() * kLargeShare >= *usage.memory_total)
      remedy = "end that process, or choose other GPUs with --gpus; otherwise lower the batch size";
    break;
  }
  return Finding{"gpu_out_of_memory", "the GPU's memory ran out", sign, remedy};
}

Match invalid_ordinal(const Evidence& seen) {
  if (line_with(seen.failure, {"invalid device ordinal", "cudaerrorinvaliddevice"}).empty()) return std::nullopt;
  const bool sees_one =
      seen.gpu.visible_devices && !contains(*seen.gpu.visible_devices, ",") && seen.plan.local_world_size > 1;
  const bool too_many = !seen.gpu.ordinal && seen.failure.local_rank >= std::ssize(seen.plan.gpus);
  return Finding{"invalid_device_ordinal",
                 sees_one
                     ? "the program asks for a GPU by its local rank, but under --gpu-bind single it sees only its own"
                 : too_many ? "there are more workers than GPUs"
                            : "the program asks for a GPU that it does not see",
                 binding(seen),
                 sees_one   ? "use --gpu-bind all, or take the ordinal from DDP_DEVICE"
                 : too_many ? "use --nproc-per-node gpu"
                            : "choose the GPU by LOCAL_RANK or DDP_DEVICE, not by RANK or a fixed number",
                 sees_one};
}

Match duplicate_gpu(const Evidence& seen) {
  const auto sign = says(seen, {"duplicate gpu detected", "multiple ranks are using the same gpu", "share the gpu at"});
  if (sign.empty()) return std::nullopt;
  const bool too_many = seen.plan.local_world_size > std::ssize(seen.plan.gpus);
  return Finding{
      "duplicate_gpu", "two ranks use the same GPU, which NCCL does not allow",
      fmt::format("{}; {}", sign, binding(seen)),
      too_many ? "use --nproc-per-node gpu"
               : "call torch.cuda.set_device(int(os.environ[\"LOCAL_RANK\"])) first, or use --virtual-local-rank"};
}

std::string describe_xid(std::uint64_t code) {
  constexpr auto kMeanings = std::to_array<std::pair<std::uint64_t, std::string_view>>({
      {13, "an exception in a kernel"},
      {31, "an illegal memory access"},
      {43, "a fault in a program"},
      {48, "an uncorrectable memory error"},
      {63, "a memory row was retired"},
      {64, "a memory row could not be retired"},
      {74, "an NVLink error"},
      {79, "it has fallen off the bus"},
      {94, "a contained memory error"},
      {95, "an uncontained memory error"},
      {119, "its firmware does not answer"},
  });
  const auto* known = std::ranges::find_if(kMeanings, [&](const auto& entry) { return entry.first == code; });
  return fmt::format("Xid {}{}", code, known == kMeanings.end() ? "" : fmt::format(" ({})", known->second));
}

}  // namespace ddp::launcher
