#include "base/io/listener.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

#include "base/net/socket.hpp"
#include "base/text.hpp"

namespace ddp::io {

constexpr int kAcceptsPerTurn = 256;
constexpr auto kRetryDelay = 50ms;

Listener::Listener(EventLoop& loop, UniqueFd listening, std::function<void(UniqueFd)> on_accept,
                   std::function<void(const std::string&)> on_trouble)
    : socket_(loop, std::move(listening)),
      retry_(loop),
      on_accept_(std::move(on_accept)),
      on_trouble_(std::move(on_trouble)) {
  socket_.when_readable([this] { accept_waiting(); });
}

std::uint16_t Listener::port() const { return net::local_address(socket_.fd()).port(); }

void Listener::accept_waiting() {
  for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
    UniqueFd client(::accept4(socket_.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (client) {
      on_accept_(std::move(client));
    } else if (errno == EAGAIN) {
      break;
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      pause(errno);
      return;
    }  // Any other error belongs to the one client that has just gone.
  }
  socket_.when_readable([this] { accept_waiting(); });
}

void Listener::pause(int error_number) {
  if (!explained_) {
    explained_ = true;
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    on_trouble_(
        fmt::format("cannot accept more connections on port {}: {} (the limit is {} descriptors). New clients wait "
                    "until others close; raise the limit with `ulimit -n`.",
                    port(), error_text(error_number), limit.rlim_cur));
  }
  retry_.after(kRetryDelay, [this] { accept_waiting(); });
}

}  // namespace ddp::io
