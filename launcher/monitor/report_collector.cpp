#include "launcher/monitor/report_collector.hpp"

#include "launcher/diagnosis/failure_rules.hpp"
#include "launcher/metrics/lines.hpp"

namespace ddp::launcher {

constexpr Duration kBatchInterval = 50ms;
constexpr Duration kFirstResend = 2s;
constexpr Duration kLongestResend = 30s;
constexpr std::size_t kAllBatches = std::size_t{2} << 20;  // Bytes of reports, over all nodes.
constexpr std::size_t kSmallestBatch = std::size_t{64} << 10;
constexpr std::size_t kLargestBacklog = std::size_t{16} << 20;  // Well above what workers' output can fill.

ReportCollector::ReportCollector(AttemptState& attempt) : attempt_(attempt) {
  for (int worker = 0; worker < context_.plan.workers(); ++worker) {
    pipes_.emplace_back(context_.loop, context_.scratch, fmt::format("{}/reports_{}", context_.scratch.path(), worker),
                        [this, worker](std::string_view line) { on_line(worker, line); });
  }
}

void ReportCollector::on_line(int worker, std::string_view line) {
  if (trim(line).empty()) return;
  if (const auto note = parse_hook_note(line)) return on_note(worker, *note);
  const int rank = attempt_.assignment.first_rank + worker;
  Report report;
  try {
    report = parse_report(line);
  } catch (const std::invalid_argument& error) {
    return warn_once(fmt::format("rank {} wrote a line to DDP_REPORT_FILE that {}{}", rank, error.what(),
                                 R"(. Such lines are skipped; a good one is {"step": 7, "loss": 0.25})"));
  }
  report.rank = rank;
  RankTracker& tracker = attempt_.sampler.ranks().at(static_cast<std::size_t>(worker));
  tracker.reported(report.step, Clock::now());
  tracker.measured(report.metrics);
  if (report.step) {
    attempt_.on_step();
    attempt_.on_reported_step(*report.step);
  }
  if (report.metrics.empty()) return;
  note_nan(report, line);
  if (batch_bytes_ > std::max(kAllBatches / static_cast<std::size_t>(attempt_.assignment.node_count), kSmallestBatch))
    return warn_once("workers report faster than node rank 0 can merge, so metrics.jsonl has gaps; report less often");
  if (batch_.reports.empty() && under_way_.empty()) batch_timer_.after(kBatchInterval, [this] { send_batch(); });
  batch_.reports.push_back(std::move(report));
  batch_bytes_ += line.size();
}

void ReportCollector::on_note(int worker, const HookNote& note) {
  if (note.kind == "stepped") return attempt_.on_step();
  if (note.kind == "hidden") return on_hidden_steps(worker);
  if (is_about_saves(note)) return attempt_.on_note(worker, note);
  if (note.kind == "preload") return attempt_.on_preload_note(note);
  if (note.kind != "terminal") return attempt_.sampler.ranks().at(static_cast<std::size_t>(worker)).noted(note);
  const auto& news = note.fields[0];
  if (on_turn_) on_turn_(worker, news == "began" ? Turn::began : news == "answered" ? Turn::answered : Turn::ended);
}

void ReportCollector::on_hidden_steps(int worker) {
  auto& ranks = attempt_.sampler.ranks();
  const bool was_known = std::ranges::any_of(ranks, &RankTracker::hides_steps);
  RankTracker& rank = ranks.at(static_cast<std::size_t>(worker));
  rank.hid_steps();
  if (was_known || !rank.hides_steps() || !context_.spec.hang.step_timeout) return;
  context_.reporter.warn(
      "rank {} takes its optimizer steps inside a compiled or CUDA graph, where they cannot be counted. "
      "--step-timeout is off until it reports its steps to DDP_REPORT_FILE",
      rank.rank());
}

/// An infinity or a null is no news: loss scaling and missing values give those in healthy jobs.
void ReportCollector::note_nan(const Report& report, std::string_view line) {
  if (noted_nan_ || !contains(line, "NaN")) return;
  const auto metric = std::ranges::find_if(report.metrics, [&](const auto& each) {
    return !each.second && trim(text_after(line, fmt::format("\"{}\":", each.first), ",}")) == "NaN";
  });
  if (metric == report.metrics.end()) return;
  noted_nan_ = true;
  context_.reporter.report(nan_metric(metric->first, report.rank, report.step));
}

void ReportCollector::on_batches_taken(const ReportsTaken& taken) {
  std::erase_if(under_way_, [&](const Reports& batch) { return batch.number < taken.count; });
  if (!under_way_.empty()) return;
  resend_timer_.cancel();
  if (!batch_.reports.empty()) batch_timer_.after(kBatchInterval, [this] { send_batch(); });
}

void ReportCollector::drain() {
  for (LinePipe& pipe : pipes_) pipe.drain();
  send_batch();
}

void ReportCollector::send_batch() {
  if (batch_.reports.empty()) return;
  batch_.node_rank = attempt_.assignment.node_rank;
  batch_.number = batches_sent_;
  ++batches_sent_;
  under_way_.push_back(std::exchange(batch_, {}));
  batch_bytes_ = 0;
  attempt_.peers.send(PeerChannel::To::first_node, under_way_.back());
  send_again_after(kFirstResend);
}

/// A batch or its answer is lost when a link breaks.
void ReportCollector::send_again_after(Duration delay) {
  resend_timer_.after(delay, [this, delay] {
    for (const auto& batch : under_way_) attempt_.peers.send(PeerChannel::To::first_node, batch);
    send_again_after(std::min(2 * delay, kLongestResend));
  });
}

void ReportCollector::merge(const Reports& batch, protocol::NodeId sender) {
  int& merged = batches_merged_[batch.node_rank];
  const bool is_next = batch.number == merged;
  if (is_next) ++merged;
  attempt_.peers.send(PeerChannel::To::one, ReportsTaken{merged}, sender);
  if (!is_next) return;
  const auto now = Clock::now();
  for (const auto& report : batch.reports) merger_.add(report, now);
  write_rows(now);
}

void ReportCollector::write_rows(TimePoint now) {
  std::string lines;
  for (const auto& row : merger_.take_due(now)) {
    lines += metrics_line(row, attempt_.assignment.attempt, std::chrono::system_clock::now());
    for (const auto& [name, values] : row.metrics) context_.record.set_metric(name, row.ranks, values.sum / row.ranks);
  }
  merge_timer_.at(merger_.next_deadline(), [this] { write_rows(Clock::now()); });
  if (lines.empty()) return;
  if (!file_) file_ = context_.logs.open("metrics.jsonl", LogFolder::Content::whole_lines);
  if (context_.outputs.files().backlog() > kLargestBacklog) {
    warn_once("the log folder's disk does not keep up, so metrics.jsonl has gaps");
  } else if (*file_) {
    context_.outputs.files().write(*file_, std::move(lines));
  }
}

void ReportCollector::warn_once(const std::string& text) {
  if (!warned_) context_.reporter.warn("{}", text);
  warned_ = true;
}

}  // namespace ddp::launcher
