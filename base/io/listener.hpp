#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/io/event_loop.hpp"

namespace ddp::io {

/// Accepts connections without looking any name up. Out of descriptors, it leaves clients in the
/// kernel's queue, explains once, and takes them when there is room again.
class Listener {
 public:
  /// Neither callback may destroy the listener.
  Listener(EventLoop& loop, UniqueFd listening, std::function<void(UniqueFd)> on_accept,
           std::function<void(const std::string&)> on_trouble);

  std::uint16_t port() const;
  int fd() const { return socket_.fd(); }

 private:
  void accept_waiting();
  void pause(int error_number);

  Watched socket_;
  Timer retry_;
  std::function<void(UniqueFd)> on_accept_;
  std::function<void(const std::string&)> on_trouble_;
  bool explained_ = false;
};

}  // namespace ddp::io
