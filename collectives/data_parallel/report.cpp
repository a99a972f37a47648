// ddp::report(): a line of JSON down the launcher's pipe.

#include <fcntl.h>

#include <climits>
#include <cmath>
#include <cstdlib>

#include "base/text.hpp"
#include "ddp/ddp.hpp"

namespace ddp {
namespace {

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char letter : text) {
    if (letter < ' ' || letter == '"' || letter == '\\') {
      quoted += fmt::format("\\u{:04x}", letter);
    } else {
      quoted += static_cast<char>(letter);
    }
  }
  return quoted + '"';
}

/// The launcher takes a NaN as Python's json module writes it.
std::string number_text(double value) {
  if (std::isfinite(value)) return fmt::format("{:.17g}", value);
  return std::isnan(value) ? "NaN" : "null";
}

}  // namespace

bool report(std::int64_t step, const std::map<std::string, double>& metrics) {
  // Opened for reading too, so that a launcher that has gone costs no SIGPIPE. Never closed, since other
  // threads may report during the exit.
  static const int pipe = [] {
    const char* path = std::getenv("DDP_REPORT_FILE");
    return path != nullptr ? ::open(path, O_RDWR | O_APPEND | O_NONBLOCK | O_CLOEXEC) : -1;
  }();
  if (pipe < 0) return false;
  auto line = fmt::format(R"({{"step":{})", step);
  for (const auto& [name, value] : metrics) {
    if (name != "step") line += fmt::format(",{}:{}", json_string(name), number_text(value));
  }
  line += "}\n";
  // Up to PIPE_BUF, a write is whole or not at all.
  return line.size() <= PIPE_BUF && ::write(pipe, line.data(), line.size()) > 0;
}

}  // namespace ddp
