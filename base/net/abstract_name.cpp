#include "base/net/abstract_name.hpp"

#include <cerrno>
#include <set>

#include "base/files.hpp"
#include "base/text.hpp"

namespace ddp::net {

AbstractName::AbstractName(const std::string& name)
    : size_(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                   name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1))) {}

UniqueFd AbstractName::open(int type, int (*attach)(int, const sockaddr*, socklen_t)) const {
  UniqueFd socket(::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket && attach(socket.get(), reinterpret_cast<const sockaddr*>(&address_), size_) != 0) {
    const int error = errno;
    socket.reset();
    errno = error;
  }
  return socket;
}

std::vector<std::string> AbstractName::starting_with(const std::string& prefix) {
  std::set<std::string> names;
  for (const auto& row : split(read_file("/proc/net/unix"), '\n')) {
    if (const auto start = row.find(" @" + prefix); start != std::string::npos) names.insert(row.substr(start + 2));
  }
  return {names.begin(), names.end()};
}

bool is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

}  // namespace ddp::net
