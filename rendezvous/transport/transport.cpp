#include "rendezvous/transport/transport.hpp"

#include <fcntl.h>

#include <deque>
#include <system_error>

#include "base/net/socket.hpp"
#include "rendezvous/transport/connector.hpp"
#include "rendezvous/transport/link_table.hpp"
#include "rendezvous/transport/server_handshake.hpp"
#include "rendezvous/transport/store_host.hpp"

namespace ddp::transport {

using namespace protocol;

constexpr std::size_t kMostOwnAddresses = 64;

class Transport::Impl {
 public:
  Impl(io::EventLoop& loop, Participant& participant, Endpoint endpoint, JobRules rules, NodeInfo node,
       Handlers handlers)
      : loop_(loop),
        participant_(participant),
        endpoint_(std::move(endpoint)),
        rules_(std::move(rules)),
        node_(std::move(node)),
        handlers_(std::move(handlers)),
        links_(loop,
               {.on_message = [this](LinkId id, const Message& message) { tell(&Participant::receive, id, message); },
                .on_closed =
                    [this](LinkId id, LinkEnd how) {
                      forget(id);
                      tell(&Participant::closed, id, how);
                    }}),
        handshake_(loop, endpoint_.secret,
                   {.make_welcome = [this](const net::Address& caller) { return make_welcome(caller); },
                    .on_admitted = [this](std::unique_ptr<Link> link, const Hello&) { links_.accept(std::move(link)); },
                    .on_trouble = handlers_.on_trouble}),
        listeners_(loop, endpoint_, node_.chosen_address.empty(),
                   {.callers = {.on_agent = std::bind_front(&Impl::on_agent, this),
                                .on_store_client = std::bind_front(&Impl::on_store_client, this)},
                    .on_trouble = handlers_.on_trouble}),
        connector_(
            loop, endpoint_, node_.name, listeners_,
            {.on_founded =
                 [this](LinkId id) { found(id, listeners_.endpoint()->address(), listeners_.endpoint()->port()); },
             .on_welcome = std::bind_front(&Impl::on_welcome, this),
             .on_failure = [this](LinkId id, const std::string& why,
                                  bool port_closed) { tell(&Participant::failed, id, why, port_closed); },
             .on_refusal = [this](LinkId id, const Verdict& verdict) { tell(&Participant::refused, id, verdict); }}),
        founding_(loop),
        background_(loop) {
    if (!net::Address::parse(endpoint_.host)) {
      participant_.member().unreachable(
          fmt::format("the name {} is unresolved: the name server has not answered", endpoint_.host));
    }
  }

  void call(const Call& call) {
    if (!alone()) return connector_.call(call);
    founding_.at(TimePoint(), [this, id = call.link] { found(id, net::Address::parse(endpoint_.host), 0); });
  }

  void send(const Transmit& transmit) {
    const LinkId link = transmit.link;
    const auto* join = std::get_if<Join>(&transmit.message);
    const auto route = routes_.find(link);
    const bool completes = join != nullptr && route != routes_.end();
    if (!completes && !held_.contains(link)) return links_.send(link, transmit.message);
    const bool tests = completes && !net::is_local(route->second.dialled);
    const auto held =
        std::make_shared<Held>(Held{completes ? Message(completed(*join, link)) : transmit.message, tests});
    held_[link].push_back(held);
    if (!tests) return release(link);
    handlers_.failed_networks(route->second, lifetime_.guard([this, link, held](std::set<std::string> failed) {
      std::get<Join>(held->message).node.failed_networks = std::move(failed);
      held->awaits_test = false;
      release(link);
    }));
  }

  void close(LinkId link) {
    connector_.cancel(link);
    forget(link);
    links_.close(link);
  }

  std::optional<std::vector<UniqueFd>> new_liveness_sockets() {
    auto descriptors = listeners_.descriptors();
    auto signs = std::pair(descriptors, participant_.roles().member_links(net::kMaxDescriptors));
    if (signs == last_signs_) return std::nullopt;
    for (const LinkId link : signs.second) descriptors.push_back(links_.fd(link));
    last_signs_ = std::move(signs);
    std::vector<UniqueFd> copies;
    for (const int fd : descriptors) {
      UniqueFd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 3));
      if (copy && copies.size() < net::kMaxDescriptors) copies.push_back(std::move(copy));
    }
    return copies;
  }

  void close_listeners() {
    listeners_.close();
    ungreeted_.clear();
  }

  void admit(const Admit& admit) { members_.insert(admit.addresses.begin(), admit.addresses.end()); }

  std::optional<StoreOpened> open_store(int attempt, const std::function<void(const std::string&)>& on_failure) try {
    return open_store(attempt);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::address_in_use && store_port() != 0) {
      explain_busy_port(background_, store_port(), on_failure);
    } else {
      on_failure(fmt::format("cannot open the store on {}: {}", endpoint_.text(), error.code().message()));
    }
    return std::nullopt;
  }

  StoreOpened open_store(int attempt) {
    close_store();
    auto members = std::exchange(members_, {});
    const bool share = endpoint_.launcher_hosts_store;
    if (share) {
      store_.emplace(loop_, endpoint_.store_memory_limit,
                     endpoint_.secret ? std::optional(std::move(members)) : std::nullopt, handlers_.on_trouble);
    }
    const SharedPort* listener = is_founder_ ? listeners_.endpoint() : nullptr;
    if (share && listener != nullptr && listener->listens()) return {attempt, listener->port(), true};

    auto listening = listen_for_store();
    const auto port = net::local_address(listening.get()).port();
    if (share) store_->listen(std::move(listening));
    return {attempt, port, share};
  }

  void close_store() {
    if (store_ && listeners_.endpoint() != nullptr) listeners_.endpoint()->drop_silent();
    store_.reset();
  }

  const store::Service* store() const { return store_ ? &store_->service() : nullptr; }

  std::string address_advice() const { return connector_.address_advice(); }

 private:
  struct Held {
    Message message;
    bool awaits_test;
  };

  bool alone() const { return rules_.max_nodes == 1; }
  std::uint16_t store_port() const { return alone() && !endpoint_.ports.empty() ? endpoint_.ports.front() : 0; }

  /// Sends what was held back, up to a Join whose test of the networks is still running.
  void release(LinkId link) {
    auto queue = held_.extract(link);
    if (!queue) return;
    for (auto& messages = queue.mapped(); !messages.empty() && !messages.front()->awaits_test; messages.pop_front())
      links_.send(link, messages.front()->message);
    if (!queue.mapped().empty()) held_.insert(std::move(queue));
  }

  void forget(LinkId link) {
    routes_.erase(link);
    held_.erase(link);
  }

  void on_agent(UniqueFd socket, const Hello& hello) {
    const auto peer = net::peer_address(socket.get());
    if (offer_ || !peer || net::is_local(*peer)) return handshake_.greet(std::move(socket), hello);
    ungreeted_.emplace_back(std::move(socket), hello);
    if (ungreeted_.size() > 1) return;
    handlers_.make_welcome(lifetime_.guard([this](Welcome offer) {
      offer_ = std::move(offer);
      for (auto& [waiting, its_hello] : std::exchange(ungreeted_, {})) handshake_.greet(std::move(waiting), its_hello);
    }));
  }

  template <class... Parameters>
  void tell(void (Participant::*news)(LinkId, Parameters...), LinkId id, auto&&... arguments) {
    (participant_.*news)(id, arguments..., Clock::now());
    handlers_.on_news();
  }

  void on_store_client(UniqueFd client) {
    if (store_ && !store_->listens()) store_->adopt(std::move(client));
  }

  void found(LinkId id, const std::optional<net::Address>& address, std::uint16_t port) {
    is_founder_ = true;
    own_address_ = address;
    participant_.roles().opened_listener(address ? address->host() : "127.0.0.1", port, addresses_for_store());
    tell(&Participant::founded, id);
  }

  Welcome make_welcome(const net::Address& caller) const {
    Welcome welcome = net::is_local(caller) ? Welcome{} : offer_.value_or(Welcome{});
    welcome.confined = listeners_.are_confined();
    return welcome;
  }

  void on_welcome(LinkId id, std::unique_ptr<Link> link, const Welcome& welcome) {
    const auto peer = net::peer_address(link->fd());
    if (!peer) return tell(&Participant::failed, id, "the connection was reset", false);
    routes_.emplace(id, Route{net::local_address(link->fd()).host(), *peer, welcome});
    links_.add(id, std::move(link));
    tell(&Participant::answered, id, peer->host(), peer->port());
  }

  Join completed(Join join, LinkId link) {
    const auto& [own_host, dialled, welcome] = routes_.at(link);
    const auto own = net::local_address(links_.fd(link));
    // Other machines reach a node on the coordinator's machine wherever they reach the coordinator.
    own_address_ = !own.is_loopback() ? std::optional(own) : welcome.confined ? std::optional(dialled) : std::nullopt;
    is_founder_ = false;

    NodeInfo& node = join.node;
    node.own_address = own_host;
    node.dialled_address = dialled.host();
    node.addresses = addresses_for_store();
    const auto seen_as = welcome.caller.substr(0, welcome.caller.rfind(':'));
    if (endpoint_.secret)
      node.addresses.emplace(seen_as.starts_with('[') ? seen_as.substr(1, seen_as.size() - 2) : seen_as);
    // Behind address translation or a tunnel, others would connect to the wrong address and take this node for dead.
    const bool may_succeed = rules_.allows_successor() && !welcome.standalone && welcome.caller == own.text();
    node.listen_port = may_succeed ? listeners_.open_own(own_address_) : 0;
    participant_.roles().opened_listener(own_address_ ? own_address_->host() : own_host, node.listen_port,
                                         node.addresses);
    if (may_succeed && !claimed_alternative_) {
      claimed_alternative_ = true;
      connector_.claim_alternative();
    }
    return join;
  }

  /// All of them, since the kernel picks a connection's source by its destination.
  std::set<std::string> addresses_for_store() const {
    std::set<std::string> addresses;
    if (!endpoint_.secret) return addresses;
    if (!node_.chosen_address.empty()) addresses.insert(node_.chosen_address);
    for (const auto& [interface, address] : net::interface_addresses()) {
      if (!address.is_loopback() && addresses.size() < kMostOwnAddresses) addresses.insert(address.host());
    }
    return addresses;
  }

  UniqueFd listen_for_store() const {
    // Where rank 0 is to host the store, this only finds a port, and PyTorch wants it on all addresses.
    const bool is_ours = node_.chosen_address.empty() && endpoint_.launcher_hosts_store;
    // A coordinator's store is named to each node by the address which that node has dialled.
    const bool has_one_address =
        own_address_ && (!participant_.roles().coordinates() || listeners_.are_only_at(*own_address_));
    const bool narrow = alone() || (is_ours && has_one_address);
    return net::listen_at(narrow ? own_address_ : std::nullopt, store_port());
  }

  io::EventLoop& loop_;
  Participant& participant_;
  Endpoint endpoint_;
  JobRules rules_;
  NodeInfo node_;
  Handlers handlers_;

  std::pair<std::vector<int>, std::vector<LinkId>> last_signs_;
  bool is_founder_ = false;
  bool claimed_alternative_ = false;
  std::optional<net::Address> own_address_;  // The only one at which others need this node, if that is known.

  std::map<LinkId, Route> routes_;
  std::map<LinkId, std::deque<std::shared_ptr<Held>>> held_;
  std::optional<Welcome> offer_;
  std::vector<std::pair<UniqueFd, Hello>> ungreeted_;  // They wait for the offer.
  LinkTable links_;
  ServerHandshake handshake_;
  Listeners listeners_;
  Connector connector_;
  io::Timer founding_;
  io::Background background_;
  io::Lifetime lifetime_;
  std::set<std::string> members_;
  std::optional<StoreHost> store_;
};

Transport::Transport(io::EventLoop& loop, Participant& participant, Endpoint endpoint, JobRules rules, NodeInfo node,
                     Handlers handlers)
    : impl_(std::make_unique<Impl>(loop, participant, std::move(endpoint), std::move(rules), std::move(node),
                                   std::move(handlers))) {}
Transport::~Transport() = default;

void Transport::call(const Call& call) { impl_->call(call); }
void Transport::send(const Transmit& transmit) { impl_->send(transmit); }
void Transport::close(LinkId link) { impl_->close(link); }
std::optional<std::vector<UniqueFd>> Transport::new_liveness_sockets() { return impl_->new_liveness_sockets(); }
void Transport::close_listeners() { impl_->close_listeners(); }
void Transport::admit(const Admit& admit) { impl_->admit(admit); }
std::optional<StoreOpened> Transport::open_store(int attempt,
                                                 const std::function<void(const std::string&)>& on_failure) {
  return impl_->open_store(attempt, on_failure);
}
void Transport::close_store() { impl_->close_store(); }
const store::Service* Transport::store() const { return impl_->store(); }
std::string Transport::address_advice() const { return impl_->address_advice(); }

}  // namespace ddp::transport
