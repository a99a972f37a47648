#include "launcher/ssh/job_controller.hpp"

#include <algorithm>
#include <csignal>

#include "launcher/events/events.hpp"

namespace ddp::launcher::ssh {
namespace {

using Type = Frame::Type;

/// By default, the sshd of a jump host turns callers away once ten are logging in.
constexpr std::size_t kMostLogins = 8;
constexpr std::size_t kMostNames = 8;
constexpr Duration kTimeForHostsToKill = 7s;

/// Of equals, the first to arrive speaks for the job. Of successes that is the first host, whose logs have the metrics.
int weight(const Ending& ending, std::size_t host) {
  return ending.final_message.is_cause ? 3 : ending.status != 0 ? 2 : host == 0 ? 1 : 0;
}

}  // namespace

JobController::JobController(Settings settings, TimePoint now)
    : settings_(std::move(settings)),
      hosts_(settings_.request.hosts.size()),
      next_ping_(now + settings_.ping_interval) {
  reminder_.start(now);
  prepare(now);
}

void JobController::greeted(std::size_t host, std::string_view version, TimePoint now) {
  if (hosts_[host].state != State::logging_in) return;
  if (version != settings_.version)
    return end(host, explain_other_version(name(host), version, settings_.version), false, now);
  hosts_[host] = {.state = State::greeted, .heard_at = now};
  actions_.emplace_back(Send{host, ping()});
  prepare(now);
}

void JobController::receive(std::size_t host, const Frame& frame, TimePoint now) {
  HostState& sender = hosts_[host];
  sender.heard_at = now;
  if (sender.is_reported_silent) actions_.emplace_back(Notice::info("{} is back", name(host)));
  sender.is_reported_silent = false;
  if (frame.type == Type::end) {
    const auto status = static_cast<int>(frame.number(0, UINT8_MAX));
    return end(host, {status, decode_final_message(frame.text(1)).value_or(FinalMessage{})}, true, now);
  }
  if (sender.state != State::asked || frame.type != (host == 0 ? Type::offer : Type::reached)) return;
  if (host == 0) {
    settings_.request.port = static_cast<int>(frame.number(0, UINT16_MAX));
    offer_ = frame;
  } else {
    sender.address = frame.text(0);
  }
  sender.state = State::ready;
  prepare(now);
}

/// Takes each host as far towards the start as it can go.
void JobController::prepare(TimePoint now) {
  const Request& request = settings_.request;
  auto logins = count(State::logging_in);
  for (std::size_t host = 0; host < hosts_.size(); ++host) {
    auto& [state, heard_at, address, is_reported_silent] = hosts_[host];
    if (state == State::queued && logins < kMostLogins) {
      ++logins;
      state = State::logging_in;
      heard_at = now;
      actions_.emplace_back(Connect{host});
    }
    if (state != State::greeted) continue;
    if (hosts_.size() == 1 || (!request.address.empty() && (host != 0 || request.port != 0))) {
      state = State::ready;
      address = request.address;
    } else if (host == 0) {
      state = State::asked;
      actions_.emplace_back(Send{host, {Type::listen, {name(host), settings_.token, std::to_string(request.port)}}});
    } else if (offer_) {
      state = State::asked;
      Frame probe{Type::probe, offer_->fields};
      probe.fields.insert(probe.fields.begin(), {name(host), name(0), settings_.token});
      actions_.emplace_back(Send{host, std::move(probe)});
    }
  }
  if (count(State::ready) == hosts_.size()) start();
}

void JobController::start() {
  // The first host listens on one address if all use that. Told loopback, it listens on every address.
  const auto& last = hosts_.back().address;
  const bool agreed = std::all_of(hosts_.begin() + 1, hosts_.end(), [&](auto& host) { return host.address == last; });
  if (hosts_.size() > 1) hosts_.front().address = agreed ? last : "127.0.0.1";

  Request request = settings_.request;
  for (request.index = 0; request.index < hosts_.size(); ++request.index) {
    hosts_[request.index].state = State::running;
    request.address = hosts_[request.index].address;
    request.gets_input = request.index == settings_.input_host;
    actions_.emplace_back(Send{request.index, start_frame(request)});
  }
  started_ = true;
  reminder_ = {};
  actions_.emplace_back(Started{});
}

void JobController::lost(std::size_t host, Ending why, TimePoint now) {
  if (hosts_[host].state == State::ended) return;
  const bool is_first_trouble = !stop_signal_ && !winding_up_;
  if (started_ && (!is_first_trouble || count(State::running) > 1)) {
    actions_.emplace_back(Notice::warning("no connection to {}, which stops its workers by itself{}", name(host),
                                          is_first_trouble ? "; stopping the others" : ""));
  }
  end(host, stop_signal_ ? stopped_by(*stop_signal_) : std::move(why), false, now);
}

void JobController::end(std::size_t host, Ending ending, bool in_good_order, TimePoint now) {
  if (hosts_[host].state == State::ended) return;
  hosts_[host].state = State::ended;
  actions_.emplace_back(Disconnect{host, in_good_order});
  const bool failed = ending.status != 0;
  if (const int own = weight(ending, host); own > result_weight_) {
    result_ = std::move(ending);
    result_weight_ = own;
  }
  if (!started_ || count(State::running) == 0) return finish();
  if (!failed) others_end_by_ = std::min(others_end_by_, now + settings_.login_timeout);
  if (!failed || winding_up_) return;
  winding_up_ = true;
  send_to_running({Type::wind_up});
  if (!stop_signal_) reminder_.start(now);
}

void JobController::stop(int signal, TimePoint now) {
  if (finished_) return;
  if (!started_) {
    result_ = stopped_by(signal);
    return finish();
  }
  // As for a launcher, only keys count as "again".
  const bool again = stop_signal_.has_value();
  if (again && signal != SIGINT && signal != SIGQUIT) return;
  using Effect = SignalReceived::Effect;
  actions_.emplace_back(
      Notice{Notice::Level::info, console_text(SignalReceived{signal, again ? Effect::kill : Effect::stop}).text});
  send_to_running({again ? Type::kill : Type::stop, {std::to_string(signal)}});
  if (again) {
    give_up_at_ = std::min(give_up_at_, now + kTimeForHostsToKill);
  } else {
    stop_signal_ = signal;
    reminder_.start(now);
  }
}

void JobController::forward(int signal) { send_to_running({Type::forward, {std::to_string(signal)}}); }

void JobController::advance(TimePoint now) {
  if (const Duration suspension = now - next_ping_; suspension > settings_.ping_interval) {
    for (HostState& host : hosts_) host.heard_at = std::min(host.heard_at + suspension, now);
  }
  if (now >= next_ping_) {
    next_ping_ = now + settings_.ping_interval;
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      const State state = hosts_[host].state;
      if (state >= State::greeted && state != State::ended) actions_.emplace_back(Send{host, ping()});
    }
  }
  check_silence(now);
  if (!finished_ && now >= reminder_.next()) report_waiting(now);
}

void JobController::check_silence(TimePoint now) {
  for (std::size_t host = 0; host < hosts_.size(); ++host) {
    const State state = hosts_[host].state;
    const auto silence = now - hosts_[host].heard_at;
    if (state == State::logging_in && silence >= settings_.login_timeout) {
      const auto text = fmt::format("could not log in to {} within {}; see what `ssh -v {} true` says", name(host),
                                    format_duration(settings_.login_timeout), name(host));
      lost(host, {1, FinalMessage::refusal(text)}, now);
    } else if (state >= State::greeted && (silence >= settings_.silence_limit || now >= give_up_at_)) {
      on_silence(host, now);
    }
  }
}

/// The job needs no connection to the terminal in order to train, so ending it for silence would gain nothing.
void JobController::on_silence(std::size_t host, TimePoint now) {
  HostState& silent = hosts_[host];
  const Duration silence = now - silent.heard_at;
  if (!started_ || stop_signal_ || winding_up_ || now >= others_end_by_) {
    return lost(
        host, explain_lost_connection(name(host), fmt::format("it was silent for {}", format_duration(silence))), now);
  }
  if (silent.state != State::running || silent.is_reported_silent) return;
  silent.is_reported_silent = true;
  actions_.emplace_back(
      Notice::warning("the connection to {} has been silent for {}; the job goes on unless ssh gives up", name(host),
                      format_duration(silence)));
}

/// Silence is checked with each ping, which is often enough.
TimePoint JobController::next_deadline() const {
  return finished_ ? kNever : std::min({next_ping_, reminder_.next(), give_up_at_, login_deadline()});
}

TimePoint JobController::login_deadline() const {
  TimePoint next = kNever;
  for (const auto& host : hosts_) {
    if (host.state == State::logging_in) next = std::min(next, host.heard_at + settings_.login_timeout);
  }
  return next;
}

void JobController::finish() {
  for (std::size_t host = 0; host < hosts_.size(); ++host) {
    const State state = std::exchange(hosts_[host].state, State::ended);
    if (state != State::queued && state != State::ended)
      actions_.emplace_back(Disconnect{host, state != State::logging_in});
  }
  finished_ = true;
  actions_.emplace_back(*result_);
}

void JobController::report_waiting(TimePoint now) {
  reminder_.said(now);
  const State awaited = started_ ? State::running : count(State::logging_in) > 0 ? State::logging_in : State::asked;
  std::vector<std::string> names;
  for (std::size_t host = 0; host < hosts_.size(); ++host) {
    if (hosts_[host].state == awaited) names.push_back(name(host));
  }
  const auto who = list_some(names, kMostNames);
  actions_.emplace_back(awaited == State::running      ? Notice::waiting("waiting for {} to stop", who)
                        : awaited == State::logging_in ? Notice::waiting("waiting for ssh to log in to {}", who)
                                                       : Notice::waiting("waiting for {} to reach {}", who, name(0)));
}

void JobController::send_to_running(const Frame& frame) {
  for (std::size_t host = 0; host < hosts_.size(); ++host) {
    if (hosts_[host].state == State::running) actions_.emplace_back(Send{host, frame});
  }
}

Frame JobController::ping() const { return {Type::ping, {std::to_string(settings_.silence_limit / 1ms)}}; }

std::size_t JobController::count(State state) const {
  return static_cast<std::size_t>(std::ranges::count(hosts_, state, &HostState::state));
}

}  // namespace ddp::launcher::ssh
