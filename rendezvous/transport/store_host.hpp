#pragma once

#include <set>

#include "base/io/listener.hpp"
#include "rendezvous/store/service.hpp"

namespace ddp::transport {

/// One attempt's store, and who may use it. Destroying it closes all its connections.
class StoreHost {
 public:
  /// With `members`, only those addresses and this machine's are served.
  StoreHost(io::EventLoop& loop, std::optional<std::size_t> memory_limit, std::optional<std::set<std::string>> members,
            const std::function<void(const std::string&)>& on_trouble);

  /// Gives it a port of its own.
  void listen(UniqueFd listening);
  bool listens() const { return listener_.has_value(); }
  void adopt(UniqueFd client);
  const store::Service& service() const { return service_; }

 private:
  io::EventLoop& loop_;
  std::optional<std::set<std::string>> members_;
  std::function<void(const std::string&)> on_trouble_;
  bool told_of_stranger_ = false;
  store::Service service_;
  std::optional<io::Listener> listener_;
};

}  // namespace ddp::transport
