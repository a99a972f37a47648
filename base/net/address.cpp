#include "base/net/address.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "base/text.hpp"

namespace ddp::net {
namespace {

const sockaddr_in& as_v4(const sockaddr_storage& storage) { return reinterpret_cast<const sockaddr_in&>(storage); }
const sockaddr_in6& as_v6(const sockaddr_storage& storage) { return reinterpret_cast<const sockaddr_in6&>(storage); }

}  // namespace

Address::Address(const sockaddr* raw) {
  std::memcpy(&storage_, raw, raw->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  if (family() == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&as_v6(storage_).sin6_addr)) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = as_v6(storage_).sin6_port};
    std::memcpy(&v4.sin_addr, &as_v6(storage_).sin6_addr.s6_addr[12], sizeof v4.sin_addr);
    std::memcpy(&storage_, &v4, sizeof v4);
  }
}

std::optional<Address> Address::parse(const std::string& numeric_host, std::uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(numeric_host.c_str(), nullptr, &hints, &found) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  return Address(found->ai_addr).with_port(port);
}

std::string Address::host() const {
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(raw(), raw_size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::uint16_t Address::port() const {
  return ntohs(family() == AF_INET ? as_v4(storage_).sin_port : as_v6(storage_).sin6_port);
}

std::string Address::text() const { return host_and_port(host(), port()); }

Address Address::with_port(std::uint16_t port) const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  const std::uint16_t wire = htons(port);
  Address copy = *this;
  std::memcpy(reinterpret_cast<char*>(&copy.storage_) + offsetof(sockaddr_in, sin_port), &wire, sizeof wire);
  return copy;
}

bool Address::is_loopback() const {
  if (family() == AF_INET) return ntohl(as_v4(storage_).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  return IN6_IS_ADDR_LOOPBACK(&as_v6(storage_).sin6_addr);
}

bool Address::is_wildcard() const {
  if (family() == AF_INET) return as_v4(storage_).sin_addr.s_addr == INADDR_ANY;
  return IN6_IS_ADDR_UNSPECIFIED(&as_v6(storage_).sin6_addr);
}

bool Address::is_link_local() const {
  return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&as_v6(storage_).sin6_addr);
}

const sockaddr* Address::raw() const { return reinterpret_cast<const sockaddr*>(&storage_); }
socklen_t Address::raw_size() const { return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }

std::string host_and_port(std::string_view host, std::uint16_t port) {
  return host.find(':') == std::string_view::npos ? fmt::format("{}:{}", host, port)
                                                  : fmt::format("[{}]:{}", host, port);
}

std::vector<InterfaceAddress> interface_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<InterfaceAddress> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    if (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6) continue;
    found.push_back({entry->ifa_name, Address(entry->ifa_addr)});
  }
  return found;
}

bool is_local(const Address& address) {
  if (address.is_loopback() || address.is_wildcard()) return true;
  const auto host = address.host();
  return std::ranges::any_of(interface_addresses(), [&](const auto& own) { return own.address.host() == host; });
}

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

}  // namespace ddp::net
