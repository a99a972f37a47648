#include "base/environment.hpp"

#include <unistd.h>

#include "base/text.hpp"

namespace ddp {

Environment Environment::of_this_process() {
  Variables variables;
  for (char** entry = ::environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto equals = text.find('=');
    if (equals != std::string_view::npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return Environment(std::move(variables));
}

std::optional<std::string> Environment::get(std::string_view name) const {
  const auto found = variables_.find(name);
  return found == variables_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::string> Environment::non_empty(std::string_view name) const {
  auto value = get(name);
  return value == "" ? std::nullopt : value;
}

std::vector<std::string> Environment::entries(Variables changes) const {
  changes.insert(variables_.begin(), variables_.end());
  std::vector<std::string> all;
  for (const auto& [name, value] : changes) all.push_back(fmt::format("{}={}", name, value));
  return all;
}

std::optional<int> Environment::integer(std::string_view name) const {
  return parse_integer<int>(get(name).value_or(""));
}

}  // namespace ddp
