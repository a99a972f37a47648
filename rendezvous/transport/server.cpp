#include "rendezvous/transport/server.hpp"

#include "base/net/socket.hpp"
#include "base/overloaded.hpp"

namespace ddp::transport {

using namespace protocol;

Server::Server(io::EventLoop& loop, UniqueFd listening, const Settings& settings,
               std::function<void(const Notice&)> log)
    : log_(std::move(log)),
      warn_([this](const std::string& text) { log_({Notice::Level::warning, text}); }),
      pool_({.identity = settings.identity, .name = net::host_name()}, Clock::now()),
      links_(loop, {.on_message =
                        [this](LinkId id, const Message& message) {
                          pool_.receive(id, job_of_.at(id), message, Clock::now());
                          pump();
                        },
                    .on_closed =
                        [this](LinkId id, LinkEnd how) {
                          job_of_.erase(id);
                          pool_.closed(id, how, Clock::now());
                          pump();
                        }}),
      handshake_(
          loop, settings.secret,
          {.make_welcome = [confined = net::local_address(listening.get()).is_loopback()](
                               const net::Address&) { return Welcome{.standalone = true, .confined = confined}; },
           .on_admitted = [this](std::unique_ptr<Link> link,
                                 const Hello& hello) { job_of_[links_.accept(std::move(link))] = hello.job; },
           .on_trouble = warn_}),
      sniffer_(loop,
               {.on_agent = [this](UniqueFd socket, const Hello& hello) { handshake_.greet(std::move(socket), hello); },
                .on_store_client = [this](UniqueFd client) { on_store_client(std::move(client)); }},
               settings.serves_store ? 2 : 5),
      listener_(
          loop, std::move(listening), [this](UniqueFd socket) { sniffer_.enter(std::move(socket)); }, warn_),
      timer_(loop) {
  if (settings.serves_store) store_.emplace(loop, settings.store_memory_limit, std::nullopt, warn_);
}

void Server::on_store_client(UniqueFd client) {
  if (store_ && store_->service().clients() < most_store_clients_) return store_->adopt(std::move(client));
  if (told_of_store_) return;
  told_of_store_ = true;
  warn_(store_ ? fmt::format("the store refuses clients beyond {}, to keep descriptors for jobs; raise `ulimit -n`",
                             most_store_clients_)
               : "refused a caller that is not ddplaunch; to serve c10d clients, add --store");
}

void Server::pump() {
  for (const auto& action : pool_.take_actions()) {
    std::visit(Overloaded{[&](const Transmit& transmit) { links_.send(transmit.link, transmit.message); },
                          [&](const Close& close) {
                            links_.close(close.link);
                            job_of_.erase(close.link);
                          },
                          [&](const Notice& notice) { log_(notice); }},
               action);
  }
  timer_.at(pool_.next_deadline(), [this] {
    pool_.advance(Clock::now());
    pump();
  });
}

}  // namespace ddp::transport
