#pragma once

// What became of a run, as its folder tells it. Its size is bounded, whatever the size of the files. Times are in
// seconds since the epoch.

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "launcher/history/run_files.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher {

/// The first and the last `Each` of any number of things.
template <class Item, std::size_t Each>
struct BothEnds {
  std::deque<Item> items;
  std::size_t left_out = 0;  ///< From before items[kGap].
  static constexpr std::size_t kGap = Each;

  void add(Item item) {
    items.push_back(std::move(item));
    if (items.size() <= 2 * Each) return;
    items.erase(items.begin() + Each);
    ++left_out;
  }
};

enum class RunResult { succeeded, failed, stopped, abandoned, ended, running, unknown };

/// "succeeded", and so on. `unknown` is "no end".
std::string_view to_string(RunResult result);

struct PastAttempt {
  std::int64_t number = 0;
  double start = 0;
  std::optional<double> end;
  std::int64_t world_size = 0;
  std::int64_t nodes = 0;
  std::int64_t node_rank = 0;
  std::int64_t store_port = 0;
  bool failed = false;
  std::string outcome;  ///< In one short line. Empty while it has none.
};

struct PastHang {
  double began = 0;
  double reported = 0;
  std::optional<double> over;
  std::string headline;
};

/// An event that a person would want to read about.
struct Incident {
  enum class Kind { failure, hang, note };
  double time = 0;
  Kind kind = Kind::note;
  std::string text;
  std::string error;  ///< Of the rank that caused a restart.
};

struct PastFinding {
  double time = 0;  ///< When it was first made.
  protocol::Finding finding;
  std::size_t count = 1;
};

/// Seconds by what they were spent on, in the order to show them.
using PastLedger = std::vector<std::pair<std::string, double>>;
/// Empty for a value that was not finite.
using LatestMetrics = std::map<std::string, std::optional<double>>;

struct PastRun {
  std::string folder;
  std::string job;
  std::string host;
  std::int64_t pid = 0;
  std::vector<std::string> command;
  double start = 0;
  double end = 0;  ///< Or the last sign of life.
  double duration = 0;
  RunResult result = RunResult::unknown;
  std::optional<std::int64_t> exit_status;
  std::int64_t restarts = 0;
  std::string error;   ///< Why it did not succeed, in one line.
  std::string report;  ///< Its last message.

  BothEnds<PastAttempt, 500> attempts;
  BothEnds<PastHang, 100> hangs;
  BothEnds<Incident, 50> incidents;
  BothEnds<PastFinding, 25> findings;

  std::optional<std::int64_t> step;
  LatestMetrics metrics;
  PastLedger ledger;
  std::vector<std::string> warnings;  ///< Sentences about what the folder lacks, other than events.
  std::size_t damaged_events = 0;

  bool has_ended() const { return result != RunResult::running && result != RunResult::unknown; }
  /// From 0 to 1, if there is a ledger.
  std::optional<double> training_share() const;
};

double ledger_total(const PastLedger& ledger);

/// Throws LaunchError if there is no event log, or a file is of a newer version.
PastRun read_run(const RunFiles& files);

}  // namespace ddp::launcher
