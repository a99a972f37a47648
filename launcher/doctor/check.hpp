#pragma once

#include <string>
#include <vector>

#include "base/time.hpp"
#include "launcher/process/subprocess.hpp"

namespace ddp::launcher {

/// One result of `ddplaunch doctor`.
struct Check {
  /// A `fact` is not shown, but compared between nodes.
  enum class Level { fact, ok, warning, problem };

  Level level = Level::ok;
  std::string subject;
  std::string text;
  std::string fix;  ///< Every warning and problem has one.
};

using Checks = std::vector<Check>;

/// As lines of text, to pass between processes. Lines of another kind are skipped.
std::string encode_checks(const Checks& checks);
Checks decode_checks(std::string_view text);

/// For people, wrapped to 80 columns. Facts are left out.
std::string checks_text(const Checks& checks);

bool has_problem(const Checks& checks);

/// A line on why a helper did not succeed.
std::string why_it_failed(const Subprocess::Result& result, Duration allowed);

// What the doctor looks at on one node. Each blocks.

/// The driver, the GPUs and who holds them, and the NCCL that C++ workers would load. It loads both libraries
/// and may never return, so it belongs in a process of its own.
Checks check_gpus(const Environment& environment);

/// Whether CUDA starts. This initialises it, and so also belongs in a process of its own.
Check check_cuda();
inline constexpr std::string_view kCuda = "CUDA";

/// The Python that would run a script, and its PyTorch. `earlier` has the checks of the GPUs and of CUDA.
Checks check_python(const Environment& environment, const Checks& earlier);

/// This node's name, its interfaces, and those that Gloo and NCCL would use.
Checks check_network(const Environment& environment);

/// /dev/shm and the limits.
Checks check_resources();

/// The subject of the fact that tells how many GPUs a job would have here.
inline constexpr std::string_view kGpuCount = "GPU count";

/// The subject of the fact that lists PyTorch's usable back ends: "gloo nccl".
inline constexpr std::string_view kTorchBackends = "PyTorch's back ends";

/// The text of the first check with that subject, or nothing.
std::string text_of(const Checks& checks, std::string_view subject);
int gpu_count(const Checks& checks);

}  // namespace ddp::launcher
