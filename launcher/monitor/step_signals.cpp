#include "launcher/monitor/step_signals.hpp"

namespace ddp::launcher {

constexpr int kStopRound = 0;
constexpr Duration kTimeToAgree = 2s;
constexpr Duration kTimeToReachAllNodes = 2s;
constexpr Duration kRoundCheck = 20ms;

using Alignment = StepPages::Alignment;

StepSignals::StepSignals(AttemptState& attempt) : attempt_(attempt) {
  if (is_on_) pages_.set_alignment(Alignment::ready);
}

void StepSignals::forward(int signal) {
  if (attempt_.context.checkpoints == nullptr) return on_forward_(signal);
  Round& round = rounds_[signal];
  const bool is_copy = round.awaits_own_copy && Clock::now() < round.began_at + kTimeToReachAllNodes;
  round.awaits_own_copy = false;
  if (is_copy) return;
  // Some ranks would take two signals in one round for one.
  round.has_next = round.signal != 0;
  if (round.has_next) return;
  ++round.number;
  attempt_.peers.send(PeerChannel::To::all, SignalRound{signal, round.number});
  begin(signal, signal);
}

void StepSignals::receive(const SignalRound& begun) {
  if (begun.signal != SIGUSR1 && begun.signal != SIGUSR2) return;
  Round& round = rounds_[begun.signal];
  if (begun.number <= round.number) return;
  round.number = begun.number;
  round.awaits_own_copy = !round.has_next;
  round.has_next = false;
  begin(begun.signal, begun.signal);
}

void StepSignals::stop(const protocol::Stop& stop) {
  if (stop.after_failure || stop.signal < 1 || stop.signal > SIGSYS) return turn_off();
  if (!rounds_.contains(kStopRound)) begin(kStopRound, stop.signal);
}

void StepSignals::turn_off() {
  if (!is_on_) return;
  is_on_ = false;
  check();
}

void StepSignals::begin(int key, int signal) {
  Round& round = rounds_[key];
  round.began_at = Clock::now();
  round.step.reset();
  if (is_on_) {
    round.signal = signal;
    pages_.set_signal_step(signal, StepPages::kAgreeing);
    pages_.set_alignment(Alignment::announced);
    timer_.after(kRoundCheck, [this] { check(); });
  }
  if (attempt_.context.checkpoints == nullptr) return;
  const auto [least, most] = step_range();
  attempt_.peers.send(PeerChannel::To::first_node, StepsReached{{key, round.number}, is_on_ && least > 0 ? most : 0});
  if (key != kStopRound && on_forward_) on_forward_(signal);
}

std::pair<std::int64_t, std::int64_t> StepSignals::step_range() {
  std::pair<std::int64_t, std::int64_t> range(std::numeric_limits<std::int64_t>::max(), 0);
  for (int worker = 0; worker < attempt_.context.plan.workers(); ++worker) {
    const auto steps = pages_.read(worker, Clock::now()).steps;
    range = {std::min(range.first, steps), std::max(range.second, steps)};
  }
  return range;
}

void StepSignals::receive(const StepsReached& reached, protocol::NodeId sender) {
  Tally& tally = tallies_[reached.round.signal];
  if (reached.round.number < tally.number) return;
  if (reached.round.number > tally.number) tally = {.number = reached.round.number};
  tally.nodes.insert(sender);
  tally.least = std::min(tally.least, reached.step);
  tally.most = std::max(tally.most, reached.step);
  if (std::ssize(tally.nodes) == attempt_.assignment.node_count)
    attempt_.peers.send(PeerChannel::To::all, SignalStep{reached.round, tally.least > 0 ? tally.most + 1 : 0});
}

void StepSignals::receive(const SignalStep& order) {
  const auto found = rounds_.find(order.round.signal);
  if (found == rounds_.end() || found->second.number != order.round.number || found->second.signal == 0) return;
  found->second.step = order.step;
  pages_.set_signal_step(found->second.signal, order.step);
}

/// The rest of --shutdown-timeout is for the save.
bool StepSignals::is_over(const Round& round, TimePoint now) {
  if (!is_on_ || now >= round.began_at + attempt_.context.spec.shutdown_timeout / 3) return true;
  if (!round.step) return now >= round.began_at + kTimeToAgree;
  return *round.step == 0 || step_range().first > *round.step;
}

void StepSignals::check() {
  for (auto& [key, round] : rounds_) {
    if (round.signal == 0 || !is_over(round, Clock::now())) continue;
    pages_.set_signal_step(round.signal, 0);
    round.signal = 0;
    if (round.has_next) forward(key);
  }
  const bool goes_on = std::ranges::any_of(rounds_, [](const auto& entry) { return entry.second.signal != 0; });
  pages_.set_alignment(goes_on ? Alignment::announced : is_on_ ? Alignment::ready : Alignment::off);
  if (goes_on) timer_.after(kRoundCheck, [this] { check(); });
}

}  // namespace ddp::launcher
