#pragma once

#include <optional>
#include "rendezvous/transport/secret.hpp"

namespace ddp::launcher {

/// Removes DDP_SECRET from this process, also from what /proc shows, and returns its value. It must come before
/// the environment is read, so that no child can inherit it.
std::optional<std::string> take_secret_variable();

/// From the file if one is named, else from the variable's value. Blanks around the text and a BOM do not count.
/// Throws LaunchError, never with the text, if it is empty or the file is open to other users.
std::optional<transport::Secret> read_secret(const std::optional<std::string>& file,
                                             const std::optional<std::string>& variable);

}  // namespace ddp::launcher
