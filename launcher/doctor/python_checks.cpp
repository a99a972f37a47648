#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/doctor/check.hpp"
#include "launcher/python/sources.hpp"
#include "launcher/spec/launch_error.hpp"
#include "launcher/spec/program.hpp"

namespace ddp::launcher {
namespace {

using Level = Check::Level;

constexpr Duration kSlow = 5s;
constexpr Duration kImportTimeout = 180s;

Checks check_pytorch(const std::string& said, const Checks& earlier) {
  const bool has_gpus = gpu_count(earlier) > 0;
  const bool cuda_fails = std::ranges::any_of(
      earlier, [](const Check& check) { return check.subject == kCuda && check.level != Level::ok; });
  const auto version = value_after(said, "torch:");
  const auto cuda = value_after(said, "cuda:");
  const auto nccl = value_after(said, "nccl:");
  const auto path = value_after(said, "nccl_path:");
  const auto text = fmt::format(
      "{}{}{}", version, cuda.empty() ? ", built without CUDA" : ", built for CUDA " + cuda,
      nccl.empty() ? "" : fmt::format(", with NCCL {}{}", nccl, path.empty() ? " built in" : " at " + path));
  Check check{.subject = "PyTorch", .text = text};
  if (value_after(said, "distributed:").empty()) {
    check = {Level::problem, "PyTorch", text + ", and without torch.distributed", "install an official build"};
  } else if (has_gpus && cuda.empty()) {
    check = {Level::problem, "PyTorch", text + ", so it cannot use this node's GPUs",
             "install a build of PyTorch for CUDA"};
  } else if (const auto error = value_after(said, "cuda_error:"); has_gpus && !error.empty()) {
    check = {Level::problem, "PyTorch", fmt::format("{}, but it cannot start CUDA: {}", text, error),
             cuda_fails ? "mend CUDA first, as said above" : "update the driver, or install a build for an older CUDA"};
  }
  return {check,
          {Level::fact, "PyTorch", version},
          {Level::fact, "PyTorch's NCCL", nccl},
          {Level::fact, std::string(kTorchBackends), value_after(said, "backends:")}};
}

}  // namespace

Checks check_python(const Environment& environment, const Checks& earlier) {
  constexpr std::string_view kChoose =
      "for Python workers, activate their environment or name its Python in PYTHON_EXEC";
  std::string python;
  try {
    python = find_python(environment);
  } catch (const LaunchError& error) {
    return {{environment.non_empty("PYTHON_EXEC") ? Level::problem : Level::warning, "Python", error.what(),
             std::string(kChoose)}};
  }
  Subprocess subprocess({python, "-c", std::string(kDescribePythonSource)}, environment);
  auto result = subprocess.await(Clock::now() + kSlow);
  if (!result.status) std::fprintf(stderr, "ddplaunch: waiting for %s to import torch\n", python.c_str());
  result = subprocess.await(Clock::now() + kImportTimeout - kSlow);

  const auto version = value_after(result.out, "python:");
  if (version.empty())
    return {{Level::problem, "Python",
             fmt::format("{} does not run: {}", python, why_it_failed(result, kImportTimeout)), std::string(kChoose)}};
  Checks checks = {{Level::ok, "Python", fmt::format("{} at {}", version, python)}, {Level::fact, "Python", version}};
  if (value_after(result.out, "encoding:") == "ascii") {
    checks.push_back({Level::warning, "Locale", "Python reads text as ASCII, and fails on other characters",
                      "set LC_ALL=C.UTF-8 or PYTHONUTF8=1"});
  }
  if (!result.success()) {
    checks.push_back({Level::problem, "PyTorch", "importing it fails: " + why_it_failed(result, kImportTimeout),
                      "reinstall it in that environment"});
  } else if (value_after(result.out, "torch:").empty()) {
    checks.push_back({Level::warning, "PyTorch", "that Python does not have it", std::string(kChoose)});
  } else {
    for (auto& check : check_pytorch(result.out, earlier)) checks.push_back(std::move(check));
  }
  return checks;
}

}  // namespace ddp::launcher
