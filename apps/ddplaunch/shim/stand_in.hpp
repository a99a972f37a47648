#pragma once

// What this program does when a process under `ddplaunch shim` runs it in torchrun's place.

#include <span>

#include "base/environment.hpp"

namespace ddp::cli {

// First words by which launcher/python/shim_start.py and shim_call.py run this program.
inline constexpr std::string_view kAsTorchrun = "--as-torchrun";
inline constexpr std::string_view kAsForwarder = "--as-forwarder";

/// The shim's folder, if this program was started through the link in it.
std::optional<std::string> linking_shim();

/// Executes the torchrun that the link hides, since only that one knows its Python. The link is there to put the
/// folder back on PYTHONPATH, which scripts often replace. Throws LaunchError.
[[noreturn]] void run_hidden_torchrun(const std::string& folder, std::span<char*> argv);

/// For the launcher and its workers, in which nothing is caught.
Environment outside_the_shim(const Environment& environment);

/// A tool counts on torchrun's defaults where ours differ: one node even under srun, one worker, and Python for any
/// script. Throws LaunchError.
std::vector<std::string> with_torchrun_defaults(const std::vector<std::string>& arguments,
                                                const Environment& environment);

/// Forwards the signals that stdin names to the launcher whose pid is the argument, and stops it if the caller dies.
int run_as_forwarder(const std::vector<std::string>& arguments);

}  // namespace ddp::cli
