#include "launcher/checkpoints/record.hpp"

#include <array>

#include "base/json.hpp"
#include "base/text.hpp"

namespace ddp::launcher {

/// In the order of CheckpointState.
constexpr std::array<std::string_view, 4> kStateNames = {"unknown", "writing", "torn", "complete"};

std::string format_record(const CheckpointRecord& record) {
  std::vector<std::string> lines;
  for (const auto& [name, entry] : record) {
    lines.push_back(fmt::format(R"(  {}: {{"state": "{}", "fingerprint": "{:016x}", "complete_bytes": {}}})",
                                json_text(name), kStateNames.at(static_cast<std::size_t>(entry.state)),
                                entry.fingerprint, entry.complete_bytes));
  }
  return fmt::format("{{\"version\": {}, \"checkpoints\": {{\n{}\n}}}}\n", kCheckpointRecordVersion,
                     join(lines, ",\n"));
}

ParsedRecord parse_record(std::string_view text) {
  ParsedRecord parsed;
  try {
    const auto file = nlohmann::json::parse(text);
    if (!file.at("version").is_number_unsigned()) return {.trouble = ParsedRecord::Trouble::damaged};
    if (file.at("version") != kCheckpointRecordVersion) return {.trouble = ParsedRecord::Trouble::newer};
    for (const auto& item : file.at("checkpoints").items()) {
      const auto& fields = item.value();
      const auto* state = std::ranges::find(kStateNames, fields.at("state").get<std::string>());
      const auto fingerprint = parse_integer<std::uint64_t>(fields.at("fingerprint").get<std::string>(), 16);
      const auto& bytes = fields.at("complete_bytes");
      if (state == kStateNames.end() || !fingerprint || !bytes.is_number_unsigned()) continue;
      parsed.entries[item.key()] = {static_cast<CheckpointState>(state - kStateNames.begin()), *fingerprint, bytes};
    }
  } catch (const nlohmann::json::exception&) {
    return {.trouble = ParsedRecord::Trouble::damaged};
  }
  return parsed;
}

}  // namespace ddp::launcher
