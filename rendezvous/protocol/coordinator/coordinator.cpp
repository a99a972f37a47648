#include "rendezvous/protocol/coordinator/coordinator.hpp"

#include <algorithm>
#include <csignal>

#include "base/overloaded.hpp"

namespace ddp::protocol {

constexpr int kMostSeniority = 1 << 29;

Coordinator::Coordinator(const Settings& settings, TimePoint now) : job_{settings, now} { settle(); }

/// Comes first in every call.
void Coordinator::catch_up(TimePoint now) {
  job_.now = now;
  gathering_.excuse(liveness_.excuse_suspension());
}

void Coordinator::receive(LinkId link, const Message& message, TimePoint now) {
  catch_up(now);
  const auto from = job_.nodes.on_link(link);
  if (!from) {
    if (const auto* join = std::get_if<Join>(&message)) admission_.on_join(link, *join);
  } else if (job_.phase != Phase::ended && !job_.dismissed.contains(*from)) {
    on_message(*from, message);
  }
  settle();
}

void Coordinator::on_message(NodeId from, const Message& message) {
  const auto is_busy_in = [&](int attempt) { return attempt == job_.attempt && job_.round.busy.contains(from); };
  std::visit(
      Overloaded{
          [&](const Ping& ping) { liveness_.on_ping(from, ping); },
          [&](const Confirm& confirm) { voting_.on_confirm(from, confirm); },
          [&](const Inquire&) {
            if (auto text = gathering_.describe_wait(from); !text.empty())
              job_.send(from, Notice{Notice::Level::waiting, text});
          },
          [&](const StoreOpened& store) {
            if (job_.phase == Phase::opening_store && from == job_.group.front() && store.attempt == job_.attempt) {
              attempts_.on_store_opened(store);
            }
          },
          [&](const Failing& failing) {
            if (is_busy_in(failing.attempt)) attempts_.stop(Stop::for_failure(failing.blames_peer));
          },
          [&](const Done& done) {
            if (job_.holders.contains(from)) job_.succession.note(done);
            if (is_busy_in(done.attempt)) attempts_.on_done(from, done);
          },
          [&](const Abort& abort) {
            if (job_.phase == Phase::running && abort.attempt == job_.attempt) attempts_.on_abort(abort);
          },
          [&](const Restart& restart) { attempts_.on_restart(restart); },
          [&](const Post& post) { attempts_.relay(from, post); },
          [&](const Withdraw& withdraw) { departures_.on_withdraw(from, withdraw.reason); },
          [&](const Leave& leave) { departures_.on_leave(from, leave); },
          [](const auto&) {},
      },
      message);
}

void Coordinator::disconnected(LinkId link, LinkEnd how, TimePoint now) {
  catch_up(now);
  const auto id = job_.nodes.on_link(link);
  if (!id) return;
  if (how == LinkEnd::closed) {
    departures_.remove(*id, "closed its connection", true);
  } else {
    job_.nodes.detach(*id);
  }
  settle();
}

void Coordinator::note_deaths(const ConfigurationLog& configurations, TimePoint now) {
  catch_up(now);
  for (const auto& configuration : configurations.all()) job_.quorum.note_deaths(configuration);
  settle();
}

void Coordinator::abandon(Verdict verdict, TimePoint now) {
  catch_up(now);
  if (!job_.verdict) job_.verdict = std::move(verdict);
  attempts_.stop({.signal = SIGKILL});
  settle();
}

bool Coordinator::may_step_down(TimePoint now) const {
  if (job_.configurations().latest() == nullptr) return job_.phase == Phase::gathering;
  return !job_.is_in_charge(now) && now >= job_.nodes.leases_end();
}

int Coordinator::seniority() const {
  const auto* latest = job_.configurations().latest();
  if (latest == nullptr) return 0;
  return std::min(latest->number, kMostSeniority) * 2 + (latest->author == job_.identity ? 1 : 0);
}

void Coordinator::advance(TimePoint now) {
  catch_up(now);
  const auto silent = job_.nodes.advance(job_.now);
  settle();
  for (const NodeId id : silent) liveness_.report_silence(id);
}

TimePoint Coordinator::next_deadline() const {
  if (job_.phase == Phase::ended) return kNever;
  return std::min(gathering_.next_deadline(), liveness_.next_deadline());
}

/// Takes whatever steps the state now allows.
void Coordinator::settle() {
  if (job_.phase == Phase::ended) return;
  liveness_.check();
  if (job_.phase == Phase::ended) return;
  liveness_.consider_taking_over();
  attempts_.release_holders();
  if (job_.round.resuming) liveness_.finish_resuming();
  if (job_.round.resuming) return;
  if (job_.attempt_live()) {
    gathering_.consider_growing();
    if (!job_.round.busy.empty()) return;
    attempts_.conclude();
    return settle();
  }

  // A predecessor may have told some nodes its verdict, so all must get the same.
  if (const auto* verdict = job_.configurations().verdict()) job_.verdict = *verdict;
  if (job_.phase == Phase::voting && (!job_.verdict || voting_.ballot()->configuration.verdict)) voting_.advance();
  if (job_.phase == Phase::gathering && !job_.verdict) gathering_.gather();
  if (job_.phase != Phase::ended && job_.verdict) voting_.close_job();
}

}  // namespace ddp::protocol
