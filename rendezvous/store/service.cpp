#include "rendezvous/store/service.hpp"

#include "base/net/socket.hpp"
#include "base/text.hpp"

namespace ddp::store {
namespace {

constexpr int kMaxTroubleReports = 3;

std::string peer_of(const io::Connection& connection) {
  const auto peer = net::peer_address(connection.fd());
  return peer ? peer->text() : "a client";
}

}  // namespace

Service::Service(io::EventLoop& loop, std::function<void(const std::string&)> on_trouble, std::size_t memory_limit)
    : loop_(loop), on_trouble_(std::move(on_trouble)), budget_(memory_limit) {}

void Service::adopt(UniqueFd socket) {
  const ClientId id = next_id_++;
  if (id == 0) first_client_at_ = Clock::now();
  const auto on_held = [this, id](std::size_t bytes) {
    if (const auto client = clients_.find(id); client != clients_.end()) client->second.in_connection.set(bytes);
  };
  clients_.try_emplace(id, budget_).first->second.connection =
      io::Connection::open(loop_, std::move(socket),
                           {.on_data = [this, id](std::string_view bytes) { return serve(id, bytes); },
                            .on_closed = [this, id] { drop(id); },
                            .on_held = on_held});
}

std::size_t Service::serve(ClientId id, std::string_view bytes) {
  auto& client = clients_.at(id);
  serving_ = id;
  auto rest = bytes;
  const auto changes = state_.changes();
  const auto held_before = client.held();
  client.in_parser.set(0);  // A value that becomes whole must not count twice.
  try {
    while (!rest.empty() && !client.connection->congested()) {
      if (auto request = client.parser.next(rest)) state_.apply(id, std::move(*request));
    }
    charge_buffers(client, held_before, rest.size());
    if (state_.is_waiting(id)) client.waiting_since = Clock::now();
  } catch (const StoreFull&) {
    cut_off(id, overflows_,
            fmt::format("its request does not fit within the store's memory limit of {}; delete keys that are no "
                        "longer needed, or raise --max-store-memory where ddplaunch serves it",
                        format_bytes(budget_.limit())));
  } catch (const ProtocolError& error) {
    cut_off(id, bad_requests_, error.what());
  }
  if (state_.changes() != changes) last_change_ = Clock::now();
  return bytes.size() - rest.size();
}

/// Throws StoreFull if the client's buffers have grown beyond the room that there is.
void Service::charge_buffers(Client& client, std::size_t held_before, std::size_t unread) {
  client.connection->flush();  // Replies that the socket takes cost nothing.
  client.in_parser.set(client.parser.held());
  if (client.held() + unread <= std::max(held_before, MemoryBudget::kSmall)) return;
  if (client.parser.awaits_value()) {
    budget_.require_for_large_write(unread);
  } else {
    budget_.require(unread);
  }
}

void Service::cut_off(ClientId id, int& times, std::string_view why) {
  if (times < kMaxTroubleReports) {
    ++times;
    on_trouble_(fmt::format("the store closed the connection from {}: {}", peer_of(*clients_.at(id).connection), why));
  }
  drop(id);
}

Activity Service::activity() const {
  Activity seen{first_client_at_, clients_.size(), last_change_};
  for (const auto& [id, client] : clients_) {
    if (state_.is_waiting(id))
      seen.waits.push_back({peer_of(*client.connection), state_.awaited_key(id), client.waiting_since});
  }
  return seen;
}

void Service::drop(ClientId id) {
  state_.forget(id);
  clients_.erase(id);
}

void Service::send(ClientId id, std::string_view bytes) {
  auto& connection = *clients_.at(id).connection;
  connection.write(bytes);
  if (id != serving_) connection.flush();  // The client being served gets all its replies in one write.
}

void Service::send(ClientId id, SharedValue bytes) { clients_.at(id).connection->write(std::move(bytes)); }

}  // namespace ddp::store
