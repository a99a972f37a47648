#include <dlfcn.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "gpu/discovery/selection.hpp"
#include "launcher/doctor/check.hpp"

namespace ddp::launcher {
namespace {

using Level = Check::Level;

std::string holder_text(int pid, std::uint64_t bytes) {
  const auto folder = fmt::format("/proc/{}", pid);
  struct stat owner{};
  const auto who = ::stat(folder.c_str(), &owner) == 0
                       ? fmt::format("{} (pid {}, uid {})", trim(read_file(folder + "/comm")), pid, owner.st_uid)
                       : fmt::format("pid {} (not visible from here)", pid);
  return fmt::format("{} holds {}", who, format_bytes(bytes));
}

Check check_device(const gpu::Device& device, const gpu::Usage& usage) {
  Check check{.subject = fmt::format("GPU {}", device.index), .text = device.name};
  if (usage.memory_total)
    check.text += fmt::format(", {} of {} in use", format_bytes(usage.memory_used.value_or(0)),
                              format_bytes(*usage.memory_total));
  for (const auto& [pid, bytes] : usage.holders) {
    check = {Level::warning, check.subject, fmt::format("{}; {}", check.text, holder_text(pid, bytes)),
             "end what is left over from an earlier job, or choose other GPUs with --gpus"};
  }
  if (usage.uncorrected_errors > 0 || !usage.lost.empty()) {
    check = {Level::problem, check.subject,
             fmt::format("{}; {}", check.text,
                         usage.lost.empty()
                             ? count_of(static_cast<long long>(usage.uncorrected_errors), "uncorrected ECC error")
                             : usage.lost),
             "have the GPU reset or replaced, and leave it out with --gpus until then"};
  }
  return check;
}

Checks check_nccl(bool has_gpus) {
  void* library = ::dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL);  // The process ends soon.
  const auto get_version =
      library != nullptr ? reinterpret_cast<int (*)(int*)>(::dlsym(library, "ncclGetVersion")) : nullptr;
  int code = 0;
  Dl_info found{};
  if (get_version == nullptr || get_version(&code) != 0 ||
      ::dladdr(reinterpret_cast<void*>(get_version), &found) == 0) {
    return {{has_gpus ? Level::warning : Level::ok, "NCCL",
             "none is on the library path; only C++ workers on GPUs need one there",
             has_gpus ? "for C++ workers, install libnccl2 or add its folder to LD_LIBRARY_PATH" : ""}};
  }
  const int major = code < 10'000 ? 1000 : 10'000;  // Before 2.9, the code had one digit less.
  const auto version = fmt::format("{}.{}.{}", code / major, code % major / 100, code % 100);
  return {{Level::ok, "NCCL", fmt::format("{} at {}, for C++ workers", version, found.dli_fname)},
          {Level::fact, "NCCL", version}};
}

}  // namespace

Checks check_gpus(const Environment& environment) {
  const auto inventory = gpu::query_nvml();
  const auto inherited = environment.get("CUDA_VISIBLE_DEVICES");
  const auto visible = gpu::visible_gpus(inventory, inherited, environment.get("CUDA_DEVICE_ORDER"));
  Checks checks = {{Level::fact, std::string(kGpuCount), std::to_string(visible.gpus.size())}};
  for (const auto& problem : inventory.problems) {
    checks.push_back({Level::problem, "Driver", problem,
                      "reboot the node; if that does not help, see `dmesg` and reinstall the driver"});
  }
  if (inventory.has_driver) {
    checks.push_back(
        {Level::ok, "Driver",
         fmt::format("{}, with {}", inventory.driver_version, count_of(std::ssize(inventory.usage), "GPU"))});
    checks.push_back({Level::fact, "Driver", inventory.driver_version});
  } else if (inventory.problems.empty()) {
    checks.push_back(
        {Level::warning, "Driver", "no NVIDIA driver was found, so workers run on the CPU",
         "for GPUs, install the driver; a container must be started with them, as by `docker run --gpus all`"});
  }
  for (const auto& warning : visible.warnings)
    checks.push_back({Level::warning, "GPUs", warning, "correct or unset CUDA_VISIBLE_DEVICES"});
  if (inherited && visible.gpus.empty() && !inventory.devices.empty()) {
    checks.push_back(
        {Level::warning, "GPUs", "CUDA_VISIBLE_DEVICES hides them all", "unset it, or ask the scheduler for GPUs"});
  }
  if (!inherited && gpu::are_unlike(inventory.devices)) {
    checks.push_back({Level::warning, "GPUs", gpu::describe_unlike(inventory),
                      "give a job GPUs of one model, since the slowest sets its pace"});
  }
  for (const auto& [index, usage] : inventory.usage) {
    const auto is_it = [number = index](const gpu::Gpu& each) { return !each.device || each.device->index == number; };
    if (std::ranges::any_of(visible.gpus, is_it))
      checks.push_back(check_device(*std::ranges::find(inventory.devices, index, &gpu::Device::index), usage));
  }
  std::ranges::move(check_nccl(!visible.gpus.empty()), std::back_inserter(checks));
  return checks;
}

}  // namespace ddp::launcher
