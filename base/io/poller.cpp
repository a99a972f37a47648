#include "base/io/poller.hpp"

#include <sys/epoll.h>

#include <array>
#include <span>

#include "base/text.hpp"

namespace ddp::io {

constexpr int kBatchSize = 256;

Poller::Poller() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw_errno("cannot make an event loop");
}

void Poller::set_interest(int fd, std::uint32_t events, Watcher& watcher) {
  const auto index = static_cast<std::size_t>(fd);
  if (index >= entries_.size()) entries_.resize(index + 1);
  Entry& entry = entries_[index];
  if (entry.events == events) return;
  if (events == 0) return withdraw(fd);
  epoll_event event{.events = events, .data = {.u64 = std::uint64_t{entry.generation} << 32 | index}};
  if (::epoll_ctl(epoll_.get(), entry.events == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, fd, &event) != 0)
    throw_errno("cannot watch a descriptor");
  entry.watcher = &watcher;
  entry.events = events;
}

void Poller::withdraw(int fd) noexcept {
  const auto index = static_cast<std::size_t>(fd);
  if (index >= entries_.size() || entries_[index].events == 0) return;
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  entries_[index] = {.generation = entries_[index].generation + 1};
}

void Poller::dispatch(const std::function<bool()>& going_on) {
  std::array<epoll_event, kBatchSize> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), kBatchSize, 0);
  for (const auto& event : std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    if (!going_on()) return;
    const Entry entry = entries_[static_cast<std::uint32_t>(event.data.u64)];
    if (entry.generation == event.data.u64 >> 32) entry.watcher->on_ready(event.events);
  }
}

}  // namespace ddp::io
