#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string>
#include <vector>

#include "base/unique_fd.hpp"

namespace ddp::net {

/// The name of a Unix socket that has no file. It belongs to the network namespace, as a port does, and
/// vanishes with its socket. Anyone there can take it or connect to it, so see is_same_user().
class AbstractName {
 public:
  explicit AbstractName(const std::string& name);

  /// Each gives a non-blocking socket, or else none and leaves the reason in errno.
  UniqueFd bind(int type) const { return open(type, ::bind); }
  UniqueFd connect(int type) const { return open(type, ::connect); }

  /// The names in use that start with `prefix`.
  static std::vector<std::string> starting_with(const std::string& prefix);

 private:
  UniqueFd open(int type, int (*attach)(int, const sockaddr*, socklen_t)) const;

  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t size_;
};

/// Whether the other end of a Unix socket has this process's user.
bool is_same_user(int socket);

}  // namespace ddp::net
