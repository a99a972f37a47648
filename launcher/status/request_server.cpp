#include "launcher/status/request_server.hpp"

namespace ddp::launcher {

constexpr std::size_t kMostClients = 64;
constexpr std::size_t kLongestRequest = 8192;
constexpr Duration kLifetime = 30s;

RequestServer::RequestServer(io::EventLoop& loop, UniqueFd listening, Admit admit)
    : loop_(loop),
      admit_(std::move(admit)),
      listener_(
          loop, std::move(listening), [this](UniqueFd socket) { adopt(std::move(socket)); },
          [](const std::string&) {}) {}

void RequestServer::adopt(UniqueFd socket) {
  auto session = admit_(socket.get());
  if (!session) return;
  // The oldest goes, so that idle connections cannot shut out a health check.
  if (clients_.size() == kMostClients) clients_.erase(clients_.begin());
  const auto id = next_id_;
  ++next_id_;
  Client& client = clients_.try_emplace(id, loop_).first->second;
  client.deadline.after(kLifetime, [this, id] { clients_.erase(id); });
  client.connection = io::Connection::open(loop_, std::move(socket),
                                           {.on_data =
                                                [this, id](std::string_view bytes) {
                                                  on_data(id, bytes);
                                                  return bytes.size();
                                                },
                                            .on_closed = [this, id] { on_closed(id); }});
  client.session = std::move(*session);
  client.connection->write(client.session.greeting);
  client.connection->flush();
}

void RequestServer::on_data(std::uint64_t id, std::string_view bytes) {
  Client& client = clients_.at(id);
  if (client.taken) return;
  client.request += bytes;
  if (client.request.size() > kLongestRequest) {
    clients_.erase(id);
    return;
  }
  client.taken =
      client.session.serve(client.request, lifetime_.guard([this, id](const std::string& text) { reply(id, text); }));
}

/// A client may close its own direction and still wait for the reply.
void RequestServer::on_closed(std::uint64_t id) {
  if (const Client& client = clients_.at(id); !client.taken || client.replied) clients_.erase(id);
}

void RequestServer::reply(std::uint64_t id, const std::string& text) {
  const auto client = clients_.find(id);
  if (client == clients_.end()) return;
  client->second.replied = true;
  client->second.connection->write(text);
  client->second.connection->finish();
}

}  // namespace ddp::launcher
