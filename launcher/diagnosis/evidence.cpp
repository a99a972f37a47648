#include "launcher/diagnosis/evidence.hpp"

#include <algorithm>

namespace ddp::launcher {

std::string line_with(const protocol::WorkerFailure& failure, Signs signs) {
  const auto lines = split(failure.error, '\n');
  const auto found = std::find_if(lines.rbegin(), lines.rend(), [&](const std::string& line) {
    return std::ranges::any_of(signs, [text = to_lower(line)](std::string_view sign) { return contains(text, sign); });
  });
  return found == lines.rend() ? "" : std::string(trim(*found));
}

std::string says(const Evidence& seen, Signs signs) {
  for (const auto sign : signs) {
    const auto line = line_with(seen.failure, {sign});
    if (!line.empty()) return fmt::format("its error says \"{}\"", line.substr(to_lower(line).find(sign), sign.size()));
  }
  return {};
}

}  // namespace ddp::launcher
