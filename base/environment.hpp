#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ddp {

/// A set of environment variables, read once and passed around, so that policy never calls getenv.
class Environment {
 public:
  using Variables = std::map<std::string, std::string, std::less<>>;

  Environment() = default;
  explicit Environment(Variables variables) : variables_(std::move(variables)) {}
  static Environment of_this_process();

  std::optional<std::string> get(std::string_view name) const;
  /// Treats a variable that is set to nothing as unset.
  std::optional<std::string> non_empty(std::string_view name) const;
  std::optional<int> integer(std::string_view name) const;

  const Variables& variables() const { return variables_; }
  /// Each as "NAME=value", with `changes` on top.
  std::vector<std::string> entries(Variables changes = {}) const;

 private:
  Variables variables_;
};

}  // namespace ddp
