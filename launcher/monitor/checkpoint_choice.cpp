#include "launcher/monitor/checkpoint_choice.hpp"

#include "launcher/checkpoints/order.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kChoiceResend = 1s;
constexpr Duration kChoiceRemark = 5s;
constexpr std::size_t kMostNamedHosts = 4;

}  // namespace

void CheckpointChoice::choose(Done done) {
  done_ = std::move(done);
  const auto timeout = context_.spec.rules.join_timeout;
  remark_.after(kChoiceRemark, [this] { context_.reporter.report(Notice::waiting("waiting for {}", awaited())); });
  deadline_.after(timeout, [this, timeout] {
    give_up(fmt::format("ddplaunch waited {} for {}.", format_duration(timeout), awaited()));
  });
  if (!is_first()) return;
  is_reading_ = true;
  catalog_.prepare(attempt_.assignment.world_size, std::nullopt, lifetime_.guard([this](const auto& report) {
    if (!take(report)) return;
    if (attempt_.assignment.node_count == 1) return decide();
    send_until_chosen(PeerChannel::To::all, CheckpointOffer{report->folder_inode});
  }));
}

void CheckpointChoice::cancel() {
  done_ = {};
  resend_.cancel();
  remark_.cancel();
  deadline_.cancel();
}

bool CheckpointChoice::take(const std::optional<InventoryReport>& report) {
  if (!done_) return false;
  if (!report || !report->error.empty()) {
    give_up(fmt::format("The folder of {} cannot be read: {}.", catalog_.spec().pattern.text(),
                        report ? report->error : "its file system does not answer"));
    return false;
  }
  is_reading_ = false;
  report_ = report;
  return true;
}

void CheckpointChoice::send_until_chosen(PeerChannel::To to, const PeerMessage& message) {
  attempt_.peers.send(to, message);
  resend_.after(kChoiceResend, [this, to, message] { send_until_chosen(to, message); });
}

void CheckpointChoice::receive(const CheckpointOffer& offer) {
  if (!done_ || is_reading_ || report_) return;
  is_reading_ = true;
  // As a job of one, since the other ranks' parts may be on their own nodes' disks.
  catalog_.prepare(1, offer.folder_inode, lifetime_.guard([this](const auto& report) {
    if (!take(report)) return;
    CheckpointHoldings holdings{.node_rank = attempt_.assignment.node_rank, .host = context_.spec.node.name};
    for (const auto& each : report->checkpoints) {
      if (each.state != CheckpointState::torn) holdings.names.insert(without_rank(each.name));
    }
    send_until_chosen(PeerChannel::To::first_node, holdings);
  }));
}

void CheckpointChoice::receive(const CheckpointHoldings& holdings) {
  const bool is_repeat = holdings_.contains(holdings.node_rank);
  if (chosen_ && is_repeat) return attempt_.peers.send(PeerChannel::To::all, *chosen_);
  if (!done_ || !report_ || is_repeat) return;
  if (!holdings.has_flag) return give_up(fmt::format("{} was started without --checkpoints.", holdings.host));
  holdings_[holdings.node_rank] = holdings;
  if (std::ssize(holdings_) + 1 == attempt_.assignment.node_count) decide();
}

std::string CheckpointChoice::who_lacks(const Checkpoint& checkpoint) const {
  std::vector<std::string> hosts;
  for (const auto& [node_rank, node] : holdings_) {
    if (!node.names.contains(without_rank(checkpoint.name))) hosts.push_back(node.host);
  }
  return list_some(hosts, kMostNamedHosts);
}

void CheckpointChoice::decide() {
  const auto ranked = catalog_.policy().rank(report_->checkpoints);
  const auto best = std::ranges::find_if(ranked, [this](const auto& each) { return who_lacks(each).empty(); });
  if (best == ranked.end() && !ranked.empty() && !catalog_.spec().resume_with.empty()) {
    return give_up(fmt::format(
        "No complete checkpoint is on every node: {} is missing or incomplete on {}.\nKeep the checkpoints on a shared "
        "file system, or copy that one to every node. A start from the beginning could overwrite them.",
        catalog_.path_of(ranked.front().name), who_lacks(ranked.front())));
  }
  explain(best != ranked.end() ? &*best : nullptr, ranked);
  CheckpointChosen chosen{.has_unknown = catalog_.newest_is_unknown()};
  if (best != ranked.end()) chosen.checkpoint = {best->name, best->bytes, to_seconds(Clock::now() - best->changed_at)};
  attempt_.peers.send(PeerChannel::To::all, chosen);
  receive(chosen);
}

void CheckpointChoice::explain(const Checkpoint* chosen, const std::vector<Checkpoint>& ranked) {
  const auto& all = report_->checkpoints;
  for (auto newer = all.rbegin(); newer != all.rend() && (chosen == nullptr || newer->name != chosen->name); ++newer) {
    if (newer->state == CheckpointState::torn) continue;
    const auto lacking = who_lacks(*newer);
    const auto why = newer->state != CheckpointState::complete ? "nothing shows that it is complete"
                     : !lacking.empty() ? fmt::format("it is missing or incomplete on {}", lacking)
                                        : "two attempts in a row have failed from it before their first step";
    context_.reporter.report_once(Notice::warning(
        "{} is not used, since {}. {}", catalog_.path_of(newer->name), why,
        chosen != nullptr ? "It stays where it is" : "The workers start without a checkpoint, and may overwrite it"));
    return;
  }
  if (!ranked.empty() || attempt_.assignment.attempt == 0) return;
  const auto& saved = context_.saves.saved_before();
  const bool matches = saved.empty() || !catalog_.names_of({saved}).empty();
  context_.reporter.report_once(Notice::warning(
      "no complete checkpoint matches {}, so the workers start without one{}", catalog_.spec().pattern.text(),
      matches ? "" : fmt::format(". The job has saved {}; check the pattern", saved)));
}

void CheckpointChoice::receive(const CheckpointChosen& chosen) {
  if (!done_ || !report_) return;
  const Done done = done_;
  cancel();
  chosen_ = chosen;
  const auto& choice = chosen.checkpoint;
  const auto own = std::ranges::find(report_->checkpoints, choice ? choice->path : "", &Checkpoint::name);
  catalog_.policy().started_from(own != report_->checkpoints.end() ? &*own : nullptr);
  catalog_.resume_from(choice);
  if (!chosen.has_unknown) context_.record.ledger().lose(catalog_.saved_at(), Clock::now());
  if (!choice) return done(std::nullopt);
  using Use = CheckpointFound::Use;
  const auto path = catalog_.path_of(choice->path);
  context_.reporter.report(CheckpointFound{path, choice->bytes, from_seconds(choice->age),
                                           catalog_.spec().resume_with.empty() ? Use::offered : Use::resumed});
  done(path);
}

std::string CheckpointChoice::awaited() const {
  if (is_reading_) return fmt::format("the file system to list {}", catalog_.spec().pattern.text());
  if (!is_first()) return "node rank 0, which needs --checkpoints too, to choose a checkpoint";
  return fmt::format("{} to look for checkpoints",
                     count_of(attempt_.assignment.node_count - 1 - std::ssize(holdings_), "other node"));
}

void CheckpointChoice::give_up(const std::string& why) {
  cancel();
  attempt_.abort(attempt_.sampler.ranks().front().view(Depth::gauges, Clock::now()), attempt_.assignment.node_rank,
                 {.status = {.code = 1},
                  .charge = "was not started, since no checkpoint could be chosen",
                  .error = why,
                  .error_source = "The reason",
                  .final_because = "it would fail in the same way"});
}

}  // namespace ddp::launcher
