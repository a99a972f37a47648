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

}  // namespace ddp::launcher
