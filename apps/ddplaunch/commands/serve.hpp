#pragma once

#include <optional>
#include <string>

namespace ddp::cli {

struct ServeFlags {
  std::string place;  ///< "[ADDR:]PORT", or empty.
  bool store = false;
  std::optional<std::string> max_store_memory;
  std::optional<std::string> secret_file;
  std::string help;  ///< To print instead, if it was asked for.
};

/// Serves until it is told to stop, and returns the exit status. Throws LaunchError.
int run_serve(const ServeFlags& flags, const std::optional<std::string>& secret_variable);

}  // namespace ddp::cli
