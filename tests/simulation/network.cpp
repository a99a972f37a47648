#include "tests/simulation/network.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "rendezvous/protocol/codec.hpp"

namespace ddp::test {

using namespace protocol;

void Timeline::at(TimePoint when, Task task) { tasks_.emplace(std::max(when, now_), std::move(task)); }

bool Timeline::run_until(TimePoint end, const std::function<bool()>& done) {
  while (!tasks_.empty() && tasks_.begin()->first <= end) {
    const auto next = tasks_.extract(tasks_.begin());
    now_ = next.key();
    next.mapped()();
    if (done && done()) return true;
  }
  now_ = end;
  return false;
}

Duration Timeline::up_to(Duration longest) {
  if (longest == Duration::zero()) return longest;
  const auto scale = static_cast<std::size_t>(longest.count()) >> (one_in(2) ? 0 : below(10));
  return Duration(below(scale + 1));
}

TimePoint Machine::clock_at(TimePoint true_time) const {
  return TimePoint(clock_offset +
                   Duration(std::llround(static_cast<double>(true_time.time_since_epoch().count()) * clock_rate)));
}

TimePoint Machine::true_time_of(TimePoint reading) const {
  TimePoint time(
      Duration(std::llround(static_cast<double>((reading - clock_offset).time_since_epoch().count()) / clock_rate)));
  while (clock_at(time) < reading) time += Duration(1);
  return time;
}

void Process::post(Task task) {
  if (dead) return;
  if (is_frozen()) return backlog_.push_back(std::move(task));
  task();
}

void Process::thaw() {
  --freezes_;
  for (auto& task : std::exchange(backlog_, {})) post(std::move(task));
}

int Network::cut(Cut cut) {
  cuts_.emplace(next_cut_, std::move(cut));
  return next_cut_++;
}

void Network::heal(int cut) {
  cuts_.erase(cut);
  retransmit();
}

void Network::heal_all() {
  cuts_.clear();
  retransmit();
}

void Network::retransmit() {
  for (auto& [pipe, since] : std::exchange(stalled_, {})) {
    const auto backoff = std::min<Duration>(timeline_.now() - since, std::chrono::minutes(2));
    timeline_.after(timeline_.up_to(20 * longest_delay + backoff), [this, stalled = pipe] { move(stalled); });
  }
}

bool Network::passes(const Machine& from, const Machine& to) const {
  const auto blocks = [&](const auto& entry) {
    return entry.second.from.contains(&from) && entry.second.to.contains(&to);
  };
  return std::ranges::none_of(cuts_, blocks);
}

bool Network::rejects(const Machine& from, const Machine& to) const {
  return std::ranges::any_of(cuts_, [&](const auto& entry) {
    return entry.second.rejects && entry.second.from.contains(&from) && entry.second.to.contains(&to);
  });
}

LinkId Network::connect(Process& caller, LinkId link, Process& callee) {
  const LinkId accepted = last_accepted_ += 2;
  open_[{&caller, link}] = std::make_shared<Pipe>(Pipe{&caller, link, &callee, accepted});
  open_[{&callee, accepted}] = std::make_shared<Pipe>(Pipe{&callee, accepted, &caller, link});
  return accepted;
}

void Network::send(Process& from, LinkId link, Message message) {
  const auto pipe = open_.find({&from, link});
  if (pipe == open_.end()) return;
  ++messages_;
  if (uses_codec) {
    auto frame = encode_frame(message);
    message = *take_frame(frame);
  }
  push(pipe->second, std::move(message));
}

void Network::close(Process& from, LinkId link) {
  if (const auto pipe = open_.extract({&from, link})) push(pipe.mapped(), LinkEnd::closed);
}

void Network::reset(Process& at, LinkId link) {
  const auto own = open_.find({&at, link});
  if (own == open_.end()) return;
  const auto pipe = own->second;
  pipe->is_broken = true;
  if (const auto back = open_.find({pipe->to, pipe->link}); back != open_.end()) {
    back->second->is_broken = true;
    if (timeline_.one_in(2)) push(back->second, LinkEnd::broken);
  }
  deliver(at, link, LinkEnd::broken);
  if (at.dead) open_.erase({&at, link});
}

std::vector<LinkId> Network::links_of(const Process& process) const {
  std::vector<LinkId> links;
  for (auto end = open_.lower_bound({&process, 0}); end != open_.end() && end->first.first == &process; ++end) {
    links.push_back(end->first.second);
  }
  return links;
}

void Network::push(const std::shared_ptr<Pipe>& pipe, Item item) {
  pipe->items.push_back(std::move(item));
  if (!pipe->is_moving) timeline_.after(delay(), [this, pipe] { move(pipe); });
  pipe->is_moving = true;
}

void Network::deliver(Process& to, LinkId link, Item item) {
  to.post([this, &to, link, item = std::move(item)] {
    if (!open_.contains({&to, link})) return;
    if (const auto* message = std::get_if<Message>(&item)) return to.receive(link, *message);
    close(to, link);
    to.closed(link, std::get<LinkEnd>(item));
  });
}

void Network::move(const std::shared_ptr<Pipe>& pipe) {
  const bool is_rejected = rejects(pipe->from->machine, pipe->to->machine);
  if (!is_rejected && !passes(pipe->from->machine, pipe->to->machine)) {
    stalled_.emplace_back(pipe, timeline_.now());
    return;
  }
  if (is_rejected || pipe->is_broken) {
    pipe->is_broken = true;
    deliver(*pipe->from, pipe->from_link, LinkEnd::broken);
    if (const auto back = open_.find({pipe->to, pipe->link}); back != open_.end()) back->second->is_broken = true;
  } else {
    deliver(*pipe->to, pipe->link, std::move(pipe->items.front()));
  }
  pipe->items.pop_front();
  pipe->is_moving = !pipe->items.empty();
  if (pipe->is_moving) timeline_.after(timeline_.one_in(4) ? delay() : Duration::zero(), [this, pipe] { move(pipe); });
}

}  // namespace ddp::test
