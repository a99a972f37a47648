#include "launcher/monitor/checkpoint_monitor.hpp"

#include "launcher/process/open_files.hpp"

namespace ddp::launcher {

constexpr Duration kShortestScanInterval = 500ms;
constexpr Duration kLongestScanInterval = 2s;
constexpr Duration kScanIntervalPerNode = 20ms;
constexpr int kIdleTimePerScan = 50;  // So that a slow file system is seldom asked.
constexpr Duration kSavePollTimeout = 5s;
constexpr Duration kMessageDelay = 100ms;
constexpr Duration kFileTimeError = 25ms;

CheckpointMonitor::~CheckpointMonitor() {
  if (attempt_.has_stepped()) catalog_.policy().stepped();
  if (started_ && attempt_.assignment.node_rank == 0) catalog_.conclude(evidence());
}

void CheckpointMonitor::start() {
  started_ = Clock::now();
  if (attempt_.assignment.node_rank != 0) return;
  saves_.set_on_saved([this] { scan(); });
  scan_later();
}

void CheckpointMonitor::scan_later() {
  is_scanning_ = false;
  answered_.reset();
  const auto usual = std::clamp((Clock::now() - *started_) / 20, kShortestScanInterval, kLongestScanInterval);
  const auto least = std::max(attempt_.assignment.node_count * kScanIntervalPerNode, kIdleTimePerScan * scan_took_);
  timer_.after(wants_scan_ ? least : std::max(usual, least), [this] { scan(); });
}

void CheckpointMonitor::scan() {
  wants_scan_ = is_scanning_;
  if (is_scanning_) return;
  is_scanning_ = true;
  timer_.cancel();
  catalog_.find_news(lifetime_.guard([this, began = Clock::now()](bool has_news) {
    scan_took_ = Clock::now() - began;
    if (!has_news) return scan_later();
    ++poll_;
    polled_at_ = Clock::now();
    answered_.emplace();
    timer_.after(kSavePollTimeout, [this] { scan_later(); });
    attempt_.peers.send(PeerChannel::To::all, SavePoll{poll_});
  }));
}

NodeSaves CheckpointMonitor::own_saves() {
  const auto& paths = saves_.paths();
  NodeSaves own{.node_rank = attempt_.assignment.node_rank,
                .open = catalog_.names_of(paths.open),
                .closed = catalog_.names_of(paths.closed),
                .interrupted = catalog_.names_of(paths.interrupted),
                .cut_off = catalog_.names_of(paths.cut_off),
                .failed = catalog_.names_of(paths.failed)};
  attempt_.sampler.read_step_clocks();
  std::optional<TimePoint> oldest = kNever;
  for (const RankTracker& rank : attempt_.sampler.ranks()) {
    if (rank.exit_status() != 0) oldest = std::min(oldest, rank.stepped_at());
  }
  own.has_finished = oldest == kNever;
  if (oldest && !own.has_finished) own.stepped_ago = to_seconds(Clock::now() - *oldest);
  return own;
}

void CheckpointMonitor::receive(const SavePoll& poll) {
  const auto look = [keeper = attempt_.context.keeper.pid(), workers = attempt_.sampler.root_pids()] {
    std::set<std::string> paths;
    for (auto& file : files_written_by_workers(keeper, workers).files) {
      if (!file.appends) paths.insert(std::move(file.path));
    }
    return paths;
  };
  processes_.run(look, kSavePollTimeout, [this, poll](const std::optional<std::set<std::string>>& open) {
    if (!open) return;
    auto own = own_saves();
    own.number = poll.number;
    own.open.merge(catalog_.names_of(*open));
    attempt_.peers.send(PeerChannel::To::first_node, own);
  });
}

void CheckpointMonitor::workers_ended() {
  if (!started_) return;
  auto own = own_saves();
  // A folder of which only some files have been replaced is of no use.
  for (const auto& path : saves_.paths().drafted) {
    for (const auto& name : catalog_.names_of({path})) {
      if (!path.ends_with('/' + name)) own.cut_off.insert(name);
    }
  }
  if (attempt_.assignment.node_rank == 0) return receive(own);
  attempt_.peers.send(PeerChannel::To::first_node, own);
}

void CheckpointMonitor::receive(const NodeSaves& saves) {
  if (saves.number && (saves.number != poll_ || !answered_)) return;
  Node& node = nodes_[saves.node_rank];
  if (!node.has_ended) {
    node.saves = saves;
    node.has_ended = !saves.number;
    const auto sent_after = saves.number ? polled_at_ : Clock::now() - (saves.node_rank == 0 ? 0ms : kMessageDelay);
    if (saves.stepped_ago) node.stepped_at = sent_after - from_seconds(*saves.stepped_ago);
    if (saves.has_finished) node.stepped_at = kNever;
  }
  if (!saves.number) return;
  answered_->insert(saves.node_rank);
  if (std::ssize(*answered_) == attempt_.assignment.node_count) judge();
}

SaveEvidence CheckpointMonitor::evidence() const {
  SaveEvidence evidence{.world_size = attempt_.assignment.world_size, .attempt_started_at = started_};
  if (std::ssize(nodes_) == attempt_.assignment.node_count) evidence.all_stepped_at = kNever;
  for (const auto& [node_rank, node] : nodes_) {
    evidence.all_stepped_at = std::min(evidence.all_stepped_at, node.stepped_at);
    evidence.closed.insert(node.saves.closed.begin(), node.saves.closed.end());
    evidence.interrupted.insert(node.saves.interrupted.begin(), node.saves.interrupted.end());
    evidence.cut_off.insert(node.saves.cut_off.begin(), node.saves.cut_off.end());
    evidence.failed.insert(node.saves.failed.begin(), node.saves.failed.end());
  }
  return evidence;
}

void CheckpointMonitor::judge() {
  answered_.reset();
  timer_.cancel();
  auto now = evidence();
  now.has_ended = false;
  for (const auto& [node_rank, node] : nodes_) now.open.insert(node.saves.open.begin(), node.saves.open.end());
  catalog_.judge_news(std::move(now), lifetime_.guard([this](const std::optional<InventoryReport>& report) {
    scan_later();
    if (!report) return;
    auto saves = ResumePolicy().rank(report->checkpoints);  // One for all the ranks' files.
    std::ranges::reverse(saves);
    for (const auto& each : saves) {
      if (each.changed_at < *started_) continue;
      attempt_.peers.send(PeerChannel::To::all,
                          CheckpointSaved{{each.name, each.bytes, to_seconds(Clock::now() - each.changed_at)},
                                          to_seconds(each.changed_at - each.begun_at)});
    }
  }));
}

void CheckpointMonitor::receive(const CheckpointSaved& saved) {
  const auto& [name, bytes, age] = saved.checkpoint;
  const auto ended = Clock::now() - from_seconds(age);
  charge_save(ended - from_seconds(saved.took), ended - kFileTimeError);
  attempt_.context.reporter.report(CheckpointFound{catalog_.path_of(name), bytes, from_seconds(age)});
  catalog_.saved(saved.checkpoint);
}

/// Unless steps went on meanwhile, as they do in an asynchronous save.
void CheckpointMonitor::charge_save(TimePoint began, TimePoint ended) {
  attempt_.sampler.read_step_clocks();
  const auto& steps = attempt_.sampler.ranks().front().history().steps();
  const auto next = std::ranges::upper_bound(steps, began + kFileTimeError, {}, &StepSample::Step::at);
  if (next == steps.begin() || (next != steps.end() && next->at < ended)) return;
  attempt_.context.record.ledger().saved(std::max(began, std::prev(next)->at), ended);
}

}  // namespace ddp::launcher
