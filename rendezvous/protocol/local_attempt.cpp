#include "rendezvous/protocol/local_attempt.hpp"

#include <algorithm>
#include <array>

namespace ddp::protocol {
namespace {

struct Transition {
  LocalAttempt::State from;
  LocalAttempt::Event event;
  LocalAttempt::State to;
  LocalAttempt::Effect effect;
};

constexpr auto kTransitions = [] {
  using enum LocalAttempt::State;
  using enum LocalAttempt::Event;
  using Effect = LocalAttempt::Effect;
  return std::to_array<Transition>({
      {awaiting_lease, lease_granted, running, Effect::launch},
      {awaiting_lease, stop_wanted, done, Effect::skip},
      {awaiting_lease, kill_wanted, done, Effect::skip},

      {running, lease_granted, running, Effect::renew},
      {running, lease_ran_out, paused, Effect::pause},
      {running, worker_failed, stopping, Effect::none},
      {running, stop_wanted, stopping, Effect::stop},
      {running, kill_wanted, killing, Effect::kill},
      {running, workers_ended, done, Effect::none},

      // Without a lease the workers get no grace period, since what they saved could overwrite a later group's work.
      {paused, lease_granted, running, Effect::resume},
      {paused, worker_failed, killing, Effect::kill},
      {paused, stop_wanted, paused_to_stop, Effect::hold_stop},
      {paused, kill_wanted, killing, Effect::kill},
      {paused, workers_ended, done, Effect::none},

      {paused_to_stop, lease_granted, stopping, Effect::resume_and_stop},
      {paused_to_stop, worker_failed, killing, Effect::kill},
      {paused_to_stop, kill_wanted, killing, Effect::kill},
      {paused_to_stop, workers_ended, done, Effect::none},

      {stopping, lease_granted, stopping, Effect::renew},
      {stopping, lease_ran_out, killing, Effect::kill},
      {stopping, stop_wanted, stopping, Effect::stop},
      {stopping, kill_wanted, killing, Effect::kill},
      {stopping, workers_ended, done, Effect::none},

      {killing, workers_ended, done, Effect::none},
  });
}();

}  // namespace

LocalAttempt::Effect LocalAttempt::on(Event event) {
  const auto applies = [&](const Transition& each) { return each.from == state && each.event == event; };
  const auto* transition = std::ranges::find_if(kTransitions, applies);
  if (transition == kTransitions.end()) return Effect::none;
  state = transition->to;
  return transition->effect;
}

}  // namespace ddp::protocol
