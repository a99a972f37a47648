#pragma once

#include "base/io/listener.hpp"
#include "rendezvous/protocol/coordinator/pool.hpp"
#include "rendezvous/transport/link_table.hpp"
#include "rendezvous/transport/server_handshake.hpp"
#include "rendezvous/transport/store_host.hpp"

namespace ddp::transport {

/// A CoordinatorPool's I/O, on one port, which may serve a plain c10d store as well.
class Server {
 public:
  struct Settings {
    std::string identity;
    std::optional<Secret> secret;
    bool serves_store = false;
    std::optional<std::size_t> store_memory_limit;
  };

  Server(io::EventLoop& loop, UniqueFd listening, const Settings& settings,
         std::function<void(const protocol::Notice&)> log);

 private:
  void on_store_client(UniqueFd client);
  void pump();

  std::function<void(const protocol::Notice&)> log_;
  std::function<void(const std::string&)> warn_;
  protocol::CoordinatorPool pool_;
  std::map<protocol::LinkId, std::string> job_of_;
  LinkTable links_;
  ServerHandshake handshake_;
  std::optional<StoreHost> store_;
  std::size_t most_store_clients_ = share_of_descriptors(4);
  bool told_of_store_ = false;
  ProtocolSniffer sniffer_;
  io::Listener listener_;
  io::Timer timer_;
};

}  // namespace ddp::transport
