#include "launcher/ssh/forwarding.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace ddp::launcher::ssh {

constexpr auto kForwarded =
    std::to_array<std::string_view>({"PATH",    "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV",
                                     "PYTHON*", "NCCL_*",          "GLOO_*",      "TP_*",         "UCX_*",
                                     "FI_*",    "TORCH*",          "PYTORCH_*",   "CUDA_*",       "CUBLAS_*",
                                     "CUDNN_*", "OMP_*",           "MKL_*",       "DDP_*",        "LOGLEVEL",
                                     "TERM",    "NO_COLOR"});

/// It tells of the terminal's machine, where a site often sets it to nothing.
constexpr std::string_view kOnlyIfChosen = "CUDA_VISIBLE_DEVICES";

bool matches(std::string_view pattern, std::string_view name) {
  return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern;
}

Environment without(const Environment& environment, const std::vector<std::string>& patterns) {
  auto variables = environment.variables();
  for (const auto& pattern : patterns)
    std::erase_if(variables, [&](const auto& variable) { return matches(pattern, variable.first); });
  return Environment(std::move(variables));
}

Environment::Variables variables_to_forward(const Environment& environment, const std::vector<std::string>& chosen) {
  auto variables = environment.variables();
  std::erase_if(variables, [&](const auto& variable) {
    const auto fits = [&](std::string_view pattern) { return matches(pattern, variable.first); };
    return std::ranges::none_of(chosen, fits) &&
           (variable.first == kOnlyIfChosen || std::ranges::none_of(kForwarded, fits));
  });
  return variables;
}

Environment host_environment(const Environment& login, const Environment::Variables& forwarded) {
  auto variables = forwarded;
  for (const char* name : {"PATH", "LD_LIBRARY_PATH"}) {
    const auto path = variables.find(name);
    if (path == variables.end()) continue;
    auto folders = split(path->second, ':');
    for (const auto& folder : split(login.get(name).value_or(""), ':')) {
      if (std::ranges::count(folders, folder) == 0) folders.push_back(folder);
    }
    path->second = join(folders, ":");
  }
  variables.insert(login.variables().begin(), login.variables().end());
  return Environment(std::move(variables));
}

}  // namespace ddp::launcher::ssh
