#pragma once

// Which of the terminal's variables the hosts get, and what becomes of their own.

#include <vector>

#include "base/environment.hpp"

namespace ddp::launcher::ssh {

/// `pattern` is a name, or the start of names and a `*`.
bool matches(std::string_view pattern, std::string_view name);

Environment without(const Environment& environment, const std::vector<std::string>& patterns);

/// Those of the Python environment and of the training libraries, and those that match one of `chosen`.
Environment::Variables variables_to_forward(const Environment& environment, const std::vector<std::string>& chosen);

/// The login's variables under the forwarded ones. Search paths keep the login's folders, after the terminal's.
Environment host_environment(const Environment& login, const Environment::Variables& forwarded);

}  // namespace ddp::launcher::ssh
