#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ddp::net {

/// A numeric IPv4 or IPv6 address with a port. IPv4-mapped addresses are held as IPv4.
class Address {
 public:
  explicit Address(const sockaddr* raw);

  /// Never looks a name up.
  static std::optional<Address> parse(const std::string& numeric_host, std::uint16_t port = 0);

  std::string host() const;
  std::uint16_t port() const;
  std::string text() const;  ///< "host:port".
  Address with_port(std::uint16_t port) const;
  bool is_loopback() const;
  bool is_wildcard() const;
  bool is_link_local() const;

  int family() const { return storage_.ss_family; }
  const sockaddr* raw() const;
  socklen_t raw_size() const;

 private:
  sockaddr_storage storage_{};
};

/// "host:port", with an IPv6 host in brackets.
std::string host_and_port(std::string_view host, std::uint16_t port);

struct InterfaceAddress {
  std::string interface;
  Address address;
};

/// The addresses of this machine's interfaces that are up, in the kernel's order.
std::vector<InterfaceAddress> interface_addresses();

/// Whether a connection to `address` would end on this machine.
bool is_local(const Address& address);

std::string host_name();

}  // namespace ddp::net
