#pragma once

// The NCCL double's transport: a Unix socket between each two ranks. Like NCCL's, it has no timeouts.

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <set>
#include <vector>

#include "double.hpp"

namespace doubles {

struct Transfer {
  int peer;
  bool sending;
  std::byte* data;
  std::size_t bytes;
};

class Network {
 public:
  enum class Outcome { done, aborted, peer_closed };

  Network(std::string id, int rank, int size) : id_(std::move(id)), rank_(rank), sockets_(size, -1) {}
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  ~Network() {
    for (const int socket : sockets_) ::close(socket);
  }

  void abort() { aborted_ = true; }
  bool aborted() const { return aborted_; }

  /// Calls the lower ranks and answers the higher ones. A rank's own place holds its listener.
  void connect() {
    const int size = static_cast<int>(sockets_.size());
    sockets_[rank_] = open(rank_, ::bind);
    rule(sockets_[rank_] >= 0 && ::listen(sockets_[rank_], size) == 0, "a unique id or a rank was used twice");
    for (int peer = 0; peer < rank_; ++peer) {
      while (!aborted_) {
        sockets_[peer] = open(peer, ::connect);
        if (sockets_[peer] >= 0) break;
        ::poll(nullptr, 0, 1);
      }
      ::send(sockets_[peer], &rank_, sizeof(rank_), MSG_NOSIGNAL);
    }
    for (int missing = size - 1 - rank_; missing > 0 && !aborted_;) {
      pollfd listener{sockets_[rank_], POLLIN, 0};
      if (::poll(&listener, 1, 5) <= 0) continue;
      const int socket = ::accept4(listener.fd, nullptr, nullptr, SOCK_CLOEXEC);
      int peer = 0;
      if (::recv(socket, &peer, sizeof(peer), MSG_WAITALL) == sizeof(peer)) sockets_.at(peer) = socket;
      --missing;
    }
  }

  /// Transfers with one peer in one direction go in order, and all others side by side.
  Outcome exchange(std::vector<Transfer> transfers) {
    while (!aborted_) {
      std::erase_if(transfers, [](const Transfer& transfer) { return transfer.bytes == 0; });
      if (transfers.empty()) return Outcome::done;
      std::set<std::pair<int, bool>> taken;
      std::vector<pollfd> blocked;
      bool moved = false;
      for (auto& [peer, sending, data, bytes] : transfers) {
        if (!taken.emplace(peer, sending).second) continue;
        const ssize_t count = sending ? ::send(sockets_[peer], data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                                      : ::recv(sockets_[peer], data, bytes, MSG_DONTWAIT);
        if (count == 0 || (count < 0 && errno != EAGAIN)) return Outcome::peer_closed;
        blocked.push_back({sockets_[peer], static_cast<short>(sending ? POLLOUT : POLLIN), 0});
        if (count < 0) continue;
        moved = true;
        data += count;
        bytes -= static_cast<std::size_t>(count);
      }
      if (!moved) ::poll(blocked.data(), blocked.size(), 5);
    }
    return Outcome::aborted;
  }

 private:
  int open(int rank, int (*bind_or_connect)(int, const sockaddr*, socklen_t)) const {
    sockaddr_un address{.sun_family = AF_UNIX};
    (id_ + '/' + std::to_string(rank)).copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
    const int socket = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind_or_connect(socket, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0) return socket;
    ::close(socket);
    return -1;
  }

  std::string id_;
  int rank_;
  std::vector<int> sockets_;
  std::atomic<bool> aborted_{false};
};

}  // namespace doubles
