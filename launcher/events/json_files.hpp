#pragma once

// The JSON that the launcher reads and writes: its event log and report, and torchrun's error files.

#include "launcher/events/events.hpp"

namespace ddp::launcher {

inline constexpr int kEventLogVersion = 1;
inline constexpr int kReportVersion = 1;

/// As the files have a ledger.
std::map<std::string, double> ledger_seconds(const Ledger::Totals& totals);

/// One line of events.jsonl, with its newline.
std::string event_log_line(const Event& event, std::chrono::system_clock::time_point time);

/// report.json.
std::string report_file(const std::string& job, const JobEnded& ended, std::chrono::system_clock::time_point time);

/// The traceback, or else the message, in an error file as @record writes it. Nothing if it is not one.
std::optional<std::string> parse_error_file(std::string_view content);

/// When it was written, by the worker's clock. Its own timestamp has only whole seconds, and `modified` may be a file
/// server's time, so that only gives the fraction.
std::optional<std::chrono::system_clock::time_point> date_error_file(std::string_view content,
                                                                     std::chrono::system_clock::time_point modified);

/// An error file for whatever runs the launcher with TORCHELASTIC_ERROR_FILE set.
std::string format_error_file(const protocol::Verdict& verdict, std::chrono::system_clock::time_point time);

}  // namespace ddp::launcher
