#pragma once

// Reading JSON that may be damaged or huge. For source files only: this is slow to compile.

#include "base/json.hpp"
#include "launcher/history/run_files.hpp"

namespace ddp::launcher {

inline constexpr std::size_t kLongestMetricName = 200;
inline constexpr std::size_t kMostLedgerKeys = 32;

/// Throws LaunchError if `version` is newer than `known`.
void check_version(const RunFiles& files, std::string_view file, double version, int known);

/// Gives each event in events.jsonl, and returns the number of damaged lines, as the last may be. One of over 8 MiB,
/// which no launcher writes, counts as damaged.
std::size_t for_each_event(const RunFiles& files, const std::function<void(const nlohmann::json&)>& take);

/// Null if report.json is missing or damaged.
nlohmann::json read_report(const RunFiles& files);

/// Null if there is no such member, or `object` is none.
const nlohmann::json& field(const nlohmann::json& object, const char* key);

// Each of these gives nothing, or an empty text, for a value of another type.
std::optional<double> as_number(const nlohmann::json& value);
std::optional<std::int64_t> as_integer(const nlohmann::json& value);
/// A time or a duration, clamped so that any sum or date can be made of it.
std::optional<double> as_seconds(const nlohmann::json& value);
std::optional<double> clamped_seconds(std::optional<double> seconds);
/// Printable. Of a text longer than `most` bytes, both ends.
std::string as_text(const nlohmann::json& value, std::size_t most);
std::string shortened(std::string_view text, std::size_t most);

}  // namespace ddp::launcher
