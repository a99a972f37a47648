#include "launcher/checkpoints/catalog.hpp"

#include <unistd.h>

#include <csignal>

namespace ddp::launcher {
namespace {

constexpr Duration kScanTimeout = 10min;  // Nothing waits for it.
constexpr Duration kTimeToConclude = 5s;

/// A job of one node may share its id with an earlier or a neighbouring one.
std::string job_identity(const JobSpec& spec) {
  if (spec.rules.max_nodes > 1) return spec.endpoint.job;
  return fmt::format("{} {} {}", spec.endpoint.job, spec.node.name, ::getpid());
}

bool ends_with_unknown(const InventoryReport& report) {
  return !report.checkpoints.empty() && report.checkpoints.back().state == CheckpointState::unknown;
}

}  // namespace

CheckpointCatalog::CheckpointCatalog(io::EventLoop& loop, const JobSpec& spec, Reporter& reporter)
    : spec_(spec),
      reporter_(reporter),
      draft_prefix_(OwnFolder({.names = spec.checkpoints->pattern.names}, job_identity(spec)).draft_prefix()),
      inventory_(std::make_shared<Inventory>(spec.checkpoints->pattern, job_identity(spec))),
      disk_(loop) {}

Environment::Variables CheckpointCatalog::hook_variables() const {
  std::vector<std::string> signals;
  for (const int signal : {SIGTERM, SIGUSR1, SIGUSR2}) signals.push_back(std::to_string(signal));
  for (const int signal : spec_.stop_signals) signals.push_back(std::to_string(signal));
  return {{"DDP_SAVE_DRAFTS", real_folder_ + draft_prefix_},
          {"DDP_SAVE_NAMES", spec().pattern.names},
          {"DDP_STEP_SIGNALS", join(signals, ",")}};
}

std::set<std::string> CheckpointCatalog::names_of(const std::set<std::string>& paths) const {
  return checkpoints_of(paths, spec().pattern, real_folder_);
}

void CheckpointCatalog::prepare(int world_size, std::optional<std::uint64_t> first_nodes_inode, Done done) {
  disk_.run([=, inventory = inventory_] { return inventory->prepare(world_size, first_nodes_inode); },
            spec_.rules.join_timeout,
            [this, done = std::move(done)](const std::optional<InventoryReport>& report) {
              if (report) take(*report);
              newest_is_unknown_ = !report || ends_with_unknown(*report);
              done(report);
            });
}

void CheckpointCatalog::find_news(std::function<void(bool)> done) {
  disk_.run([inventory = inventory_] { return inventory->has_news(); }, kScanTimeout,
            [done = std::move(done)](std::optional<bool> has_news) { done(has_news.value_or(false)); });
}

void CheckpointCatalog::judge_news(SaveEvidence evidence, Done done) {
  disk_.run([inventory = inventory_, evidence = std::move(evidence)] { return inventory->judge_news(evidence); },
            kScanTimeout,
            [this, done = std::move(done)](const std::optional<InventoryReport>& report) {
              if (report) take(*report);
              done(report);
            });
}

void CheckpointCatalog::conclude(SaveEvidence evidence) {
  has_concluded_ = true;
  newest_is_unknown_ = true;
  disk_.run([inventory = inventory_, evidence = std::move(evidence)] { return inventory->conclude(evidence); },
            kScanTimeout,
            [this](const std::optional<InventoryReport>& report) {
              if (!report) return;
              take(*report);
              newest_is_unknown_ = ends_with_unknown(*report);
              const auto ranked = ResumePolicy().rank(report->checkpoints);
              newest_.reset();
              if (!ranked.empty()) newest_ = {ranked.front().name, ranked.front().bytes, ranked.front().changed_at};
            });
}

void CheckpointCatalog::when_concluded(io::Callback done) {
  if (!has_concluded_) return done();
  disk_.run([] { return true; }, kTimeToConclude, [done = std::move(done)](std::optional<bool>) { done(); });
}

void CheckpointCatalog::resume_from(const std::optional<CheckpointView>& checkpoint) {
  newest_.reset();
  resumed_from_.reset();
  newest_is_unknown_ = true;
  if (!checkpoint) return;
  newest_ = {checkpoint->path, checkpoint->bytes, Clock::now() - from_seconds(checkpoint->age)};
  resumed_from_ = checkpoint->path;
}

void CheckpointCatalog::saved(const CheckpointView& checkpoint) {
  newest_ = {checkpoint.path, checkpoint.bytes, Clock::now() - from_seconds(checkpoint.age)};
  if (on_saved_) on_saved_(newest_->saved_at);
}

std::optional<CheckpointView> CheckpointCatalog::newest() const {
  if (!newest_) return std::nullopt;
  const auto age = std::max(Clock::now() - newest_->saved_at, Duration::zero());
  return CheckpointView{path_of(newest_->name), newest_->bytes, to_seconds(age)};
}

void CheckpointCatalog::take(const InventoryReport& report) {
  for (const auto& notice : report.notices) reporter_.report_once(notice);
  if (!report.error.empty()) return;
  real_folder_ = report.real_folder;
  const auto& all = report.checkpoints;
  const auto complete =
      std::ranges::find(all.rbegin(), all.rend(), CheckpointState::complete, &JudgedCheckpoint::state);
  if (complete == all.rend() || !report.free_bytes) return;
  const bool fits = *report.free_bytes >= complete->bytes;
  if (!fits && !has_warned_of_space_) {
    reporter_.warn(
        "the next checkpoint may not fit: {} takes {}, and its disk has {} free. Make room before the next save.",
        path_of(complete->name), format_bytes(complete->bytes), format_bytes(*report.free_bytes));
  }
  has_warned_of_space_ = !fits;
}

}  // namespace ddp::launcher
