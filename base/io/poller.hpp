#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/unique_fd.hpp"

namespace ddp::io {

/// An event loop's descriptors, in a level-triggered epoll set that Asio watches as one. Asio's own waits renew the
/// registration with a system call after every event, which came to a tenth of a store request's cost.
class Poller {
 public:
  class Watcher {
   public:
    /// May destroy any watcher, this one too, provided that its interest is withdrawn.
    virtual void on_ready(std::uint32_t events) = 0;

   protected:
    ~Watcher() = default;
  };

  /// Throws std::system_error.
  Poller();

  /// Readable while there is something to dispatch.
  int fd() const { return epoll_.get(); }

  /// Sets which of epoll's events the watcher hears. None withdraws it. Throws std::system_error.
  void set_interest(int fd, std::uint32_t events, Watcher& watcher);

  /// Must come before the descriptor is closed.
  void withdraw(int fd) noexcept;

  /// Tells a bounded number of watchers, while `going_on` holds. Those left out are still ready the next time.
  void dispatch(const std::function<bool()>& going_on);

 private:
  struct Entry {
    Watcher* watcher = nullptr;
    std::uint32_t events = 0;
    std::uint32_t generation = 0;  // Tells an event for a closed descriptor from one for the next with its number.
  };

  UniqueFd epoll_;
  std::vector<Entry> entries_;  // By descriptor.
};

}  // namespace ddp::io
