#include "rendezvous/transport/protocol_sniffer.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

#include <array>

#include "rendezvous/protocol/codec.hpp"

namespace ddp::meeting {

using namespace membership;

namespace {

bool speaks_c10d(int socket) {
  char first = 0;
  return ::recv(socket, &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1 && first != kFrameMagic[0];
}

}  // namespace

std::size_t share_of_descriptors(std::size_t eighths) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur / 8 * eighths;
}

std::size_t most_waiting_callers(std::size_t eighths) {
  return std::clamp<std::size_t>(share_of_descriptors(eighths), 1, 16384);
}

std::optional<Hello> take_hello(std::string& bytes) {
  const auto message = take_frame(bytes, kLongestGreeting);
  if (!message) return std::nullopt;
  if (!std::holds_alternative<Hello>(*message)) throw BadMessage("no greeting");
  return std::get<Hello>(*message);
}

void Lobby::enter(UniqueFd socket) {
  if (speaks_c10d(socket.get())) return handlers_.on_store_client(std::move(socket));  // Most have spoken already.
  if (visitors_.size() >= most_) visitors_.erase(visitors_.begin());
  const auto id = next_id_++;
  visitors_.try_emplace(id, loop_, std::move(socket)).first->second.socket.when_readable([this, id] {
    on_readable(id);
  });
}

void Lobby::drop_silent() {
  std::erase_if(visitors_, [](const auto& entry) { return entry.second.greeting.empty(); });
}

void Lobby::on_readable(std::uint64_t id) {
  Visitor& visitor = visitors_.at(id);
  const auto leave = [&] { return visitors_.extract(id).mapped().socket.release(); };
  std::array<char, kLongestGreeting> buffer;

  if (visitor.greeting.empty()) {
    if (speaks_c10d(visitor.socket.fd())) {
      handlers_.on_store_client(leave());
      return;
    }
    visitor.deadline.after(kGreetingTimeout, [this, id] { visitors_.erase(id); });
  }
  const ssize_t received = ::recv(visitor.socket.fd(), buffer.data(), buffer.size(), 0);
  if (received == 0 || (received < 0 && errno != EAGAIN)) {
    leave();
    return;
  }
  if (received > 0) visitor.greeting.append(buffer.data(), static_cast<std::size_t>(received));
  try {
    if (const auto hello = take_hello(visitor.greeting)) {
      handlers_.on_agent(leave(), *hello);
    } else {
      visitor.socket.when_readable([this, id] { on_readable(id); });
    }
  } catch (const BadMessage&) {
    leave();
  }
}

}  // namespace ddp::meeting
