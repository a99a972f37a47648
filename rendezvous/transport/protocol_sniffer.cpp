#include "rendezvous/transport/protocol_sniffer.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

#include <array>

#include "rendezvous/protocol/codec.hpp"

namespace ddp::transport {

using namespace protocol;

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

void ProtocolSniffer::enter(UniqueFd socket) {
  if (speaks_c10d(socket.get())) return handlers_.on_store_client(std::move(socket));  // Most have spoken already.
  if (pending_.size() >= most_) pending_.erase(pending_.begin());
  const auto id = next_id_++;
  pending_.try_emplace(id, loop_, std::move(socket)).first->second.socket.when_readable([this, id] {
    on_readable(id);
  });
}

void ProtocolSniffer::drop_silent() {
  std::erase_if(pending_, [](const auto& entry) { return entry.second.greeting.empty(); });
}

void ProtocolSniffer::on_readable(std::uint64_t id) {
  Pending& connection = pending_.at(id);
  const auto leave = [&] { return pending_.extract(id).mapped().socket.release(); };
  std::array<char, kLongestGreeting> buffer;

  if (connection.greeting.empty()) {
    if (speaks_c10d(connection.socket.fd())) return handlers_.on_store_client(leave());
    connection.deadline.after(kGreetingTimeout, [this, id] { pending_.erase(id); });
  }
  const ssize_t received = ::recv(connection.socket.fd(), buffer.data(), buffer.size(), 0);
  if (received == 0 || (received < 0 && errno != EAGAIN)) {
    leave();
    return;
  }
  if (received > 0) connection.greeting.append(buffer.data(), static_cast<std::size_t>(received));
  try {
    if (const auto hello = take_hello(connection.greeting)) {
      handlers_.on_agent(leave(), *hello);
    } else {
      connection.socket.when_readable([this, id] { on_readable(id); });
    }
  } catch (const BadMessage&) {
    leave();
  }
}

}  // namespace ddp::transport
