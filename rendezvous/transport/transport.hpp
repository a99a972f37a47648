#pragma once

#include <memory>

#include "base/io/event_loop.hpp"
#include "rendezvous/protocol/participant.hpp"
#include "rendezvous/store/service.hpp"
#include "rendezvous/transport/endpoint.hpp"

namespace ddp::transport {

/// A Participant's I/O: it makes its calls, takes others', carries its messages, and serves the workers' store when
/// asked. A job of one node opens no port for agents; its `host` must be a numeric local address, on which the store
/// then listens.
class Transport {
 public:
  /// The way to a coordinator in another process.
  struct Route {
    std::string own_address;
    net::Address dialled;
    protocol::Welcome welcome;
  };

  /// Called from the loop, except for failed_networks. They may call any method here.
  struct Handlers {
    /// For agents on other machines, which wait meanwhile. It must call back within seconds, and may at once.
    std::function<void(std::function<void(protocol::Welcome)>)> make_welcome;
    /// The same, for a Join.
    std::function<void(const Route&, std::function<void(std::set<std::string>)>)> failed_networks;
    /// The participant has been told something, and may have actions to take.
    io::Callback on_news;
    std::function<void(const std::string&)> on_trouble;
  };

  /// `node` has its name and any chosen address. `participant` must outlive this.
  Transport(io::EventLoop& loop, protocol::Participant& participant, Endpoint endpoint, protocol::JobRules rules,
            protocol::NodeInfo node, Handlers handlers);
  ~Transport();

  void call(const protocol::Call& call);
  /// Completes a Join with this node's addresses. It may wait for failed_networks, and then so does all that
  /// follows it on its link.
  void send(const protocol::Transmit& transmit);
  void close(protocol::LinkId link);

  /// Copies of the sockets whose closing tells other nodes that this one is dead, unless they are the same as at the
  /// last call. A large job has more than are given.
  std::optional<std::vector<UniqueFd>> new_liveness_sockets();
  /// Whoever comes from now on belongs to the next job, which may want the port.
  void close_listeners();

  void admit(const protocol::Admit& admit);
  /// Opens an empty store, or else gives nothing and tells `on_failure` why, which for a busy port is a moment later.
  std::optional<protocol::StoreOpened> open_store(int attempt,
                                                  const std::function<void(const std::string&)>& on_failure);
  /// Closes the store and all its connections.
  void close_store();
  /// Null unless this node has one open.
  const store::Service* store() const;

  /// Advice for a wait at an endpoint that not every address of this machine leads to, or else nothing.
  std::string address_advice() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ddp::transport
