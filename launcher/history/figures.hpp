#pragma once

// A run's figures in words, for the terminal and the page alike.

#include "launcher/history/run.hpp"

namespace ddp::launcher {

/// In strftime's format.
std::string local_time(double time, const char* format);

/// "52.1 ms", "12.3 s", "5m 07s", "8h 03m".
std::string span_text(double seconds);

/// "41%". Only nothing is "0%", and only everything "100%".
std::string share_text(double share);

/// Four digits, or "NaN" for a value that was not finite.
std::string metric_text(std::optional<double> value);

/// "start-up" for "start_up".
std::string ledger_label(const std::string& key);

/// As one would type it.
std::string typed_command(const std::vector<std::string>& words);

/// Orders metrics' names by how much people look for them: "loss", other losses, and then the rest.
bool is_shown_before(const std::string& left, const std::string& right);
std::vector<std::string> names_to_show(const LatestMetrics& metrics);

}  // namespace ddp::launcher
