#pragma once

#include "base/io/listener.hpp"
#include "rendezvous/protocol/coordinator_pool.hpp"
#include "rendezvous/transport/link_table.hpp"
#include "rendezvous/transport/server_handshake.hpp"
#include "rendezvous/transport/store_host.hpp"

namespace ddp::meeting {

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
         std::function<void(const membership::Notice&)> log);

 private:
  void on_store_client(UniqueFd client);
  void pump();

  std::function<void(const membership::Notice&)> log_;
  std::function<void(const std::string&)> warn_;
  membership::CoordinatorPool pool_;
  std::map<membership::NodeId, std::string> job_of_;
  Switchboard links_;
  Reception reception_;
  std::optional<StoreHost> store_;
  std::size_t most_store_clients_ = share_of_descriptors(4);
  bool told_of_store_ = false;
  Lobby lobby_;
  io::Listener listener_;
  io::Timer timer_;
};

}  // namespace ddp::meeting
