#pragma once

#include "launcher/monitor/attempt_state.hpp"
#include "launcher/output/terminal.hpp"
#include "launcher/scratch/line_pipe.hpp"

namespace ddp::launcher {

/// Workers' reports in one attempt: from their pipes, through node rank 0, into its metrics.jsonl.
/// Each node has one batch under way at a time, so that a flood cannot hold up the messages that keep it in the job.
class ReportCollector {
 public:
  explicit ReportCollector(AttemptState& attempt);
  ReportCollector(ReportCollector&&) = delete;
  /// Writes the rows that are still open.
  ~ReportCollector() { write_rows(kNever); }

  /// It is there after the scratch folder's next make().
  const std::string& pipe_of(int worker) const { return pipes_.at(static_cast<std::size_t>(worker)).path(); }

  /// For news of a worker's turn at the terminal, which the Python hook sends through the same pipe.
  void set_on_turn(std::function<void(int worker, Turn)> on_turn) { on_turn_ = std::move(on_turn); }

  /// Takes what a worker that has just exited has written.
  void catch_up(int worker) { pipes_.at(static_cast<std::size_t>(worker)).read(); }

  /// Sends on all that the workers have written.
  void drain();

  void merge(const Reports& batch, protocol::NodeId sender);
  void on_batches_taken(const ReportsTaken& taken);

 private:
  void on_line(int worker, std::string_view line);
  void on_note(int worker, const HookNote& note);
  void on_hidden_steps(int worker);
  void note_nan(const Report& report, std::string_view line);
  void send_batch();
  void send_again_after(Duration delay);
  void write_rows(TimePoint now);
  void warn_once(const std::string& text);

  AttemptState& attempt_;
  const Context& context_ = attempt_.context;
  std::deque<LinePipe> pipes_;
  std::function<void(int, Turn)> on_turn_;
  Reports batch_;
  std::size_t batch_bytes_ = 0;
  int batches_sent_ = 0;
  std::deque<Reports> under_way_;
  std::map<int, int> batches_merged_;  // By node rank.
  io::Timer batch_timer_{context_.loop};
  io::Timer resend_timer_{context_.loop};
  MetricsMerger merger_{attempt_.assignment.world_size};
  io::Timer merge_timer_{context_.loop};
  std::optional<std::shared_ptr<const Destination>> file_;  // Opened for the first row.
  bool warned_ = false;
  bool noted_nan_ = false;
};

}  // namespace ddp::launcher
