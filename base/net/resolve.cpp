#include "base/net/resolve.hpp"

#include <netdb.h>

#include <memory>

#include "base/thread.hpp"

namespace ddp::net {

Resolution look_up(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return {.error = ::gai_strerror(error)};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  Resolution resolution;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    resolution.addresses.emplace_back(entry->ai_addr);
  }
  return resolution;
}

Resolution resolve(const std::string& host, TimePoint deadline) try {
  if (const auto numeric = Address::parse(host)) return {.addresses = {*numeric}};
  return run_within(deadline - Clock::now(), [host] { return look_up(host); }).value_or(no_answer());
} catch (const ThreadError& error) {
  return {.error = error.what()};
}

}  // namespace ddp::net
