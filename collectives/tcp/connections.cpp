#include "collectives/tcp/connections.hpp"

#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "collectives/bootstrap/bootstrap.hpp"
#include "collectives/tcp/listener.hpp"

namespace ddp::detail::tcp {
namespace {

bool has_event(int socket, short events) {
  pollfd entry{socket, events, 0};
  return ::poll(&entry, 1, 0) > 0;
}

bool is_out_of_descriptors(int error) { return error == EMFILE || error == ENFILE; }

[[noreturn]] void refuse_more_sockets(int error) {
  throw Failure::own(fmt::format("cannot open a connection: {}; raise `ulimit -n`", error_text(error)));
}

/// Nobody listens there any more. Any other error may pass.
bool means_gone(int error) { return error == ECONNREFUSED || error == ECONNRESET || error == EPIPE; }

}  // namespace

Connections::Connections(GroupContext& context, Bootstrap& bootstrap)
    : rank_table_(context.rank_table), token_(random_name(kTokenBytes)), listener_(open_listener(rank_table_)) {
  const auto own = net::local_address(listener_.get());
  for (const auto& bytes :
       bootstrap.all_gather("tcp", Writer().text(own.host()).value(own.port()).text(token_).bytes())) {
    Reader reader(bytes);
    const auto host = reader.text();
    const auto address = net::Address::parse(host, reader.value<std::uint16_t>());
    contacts_.push_back({address.value(), reader.text()});
  }
}

int Connections::find(Link link, const Request& request, pollfd& awaited) {
  const std::lock_guard lock(mutex_);
  if (const auto found = connections_.find(link); found != connections_.end() && found->second.is_ready)
    return found->second.socket.get();
  if (!dials(link)) {
    accept_callers();
    awaited = {listener_.get(), POLLIN, 0};
    return connections_.contains(link) ? connections_[link].socket.get() : -1;
  }
  Connection& connection = dial(link);
  if (connection.is_ready) return connection.socket.get();
  const auto trouble = [&] {
    return fmt::format(
        "cannot connect to {}: {}; if it is running, check the firewall, or set GLOO_SOCKET_IFNAME to an interface "
        "that all nodes share",
        contacts_[static_cast<std::size_t>(link.peer)].address.text(),
        connection.error != 0 ? error_text(connection.error) : "no answer");
  };
  // While a group forms, any error is a wrong address. Later it may be a stall of the network.
  if (means_gone(connection.error) || (connection.error != 0 && request.signature.kind == Kind::init))
    throw Failure::lost(rank_table_, link.peer, trouble());
  if (Clock::now() >= connection.warn_at) {
    connection.warn_at = kNever;
    warn(fmt::format("{}waiting for {}: {}", error_prefix(request, rank_table_), rank_table_.name({link.peer}),
                     trouble()));
  }
  awaited = {connection.socket.get(), POLLOUT, 0};
  return -1;
}

void Connections::watch(int rank) {
  const std::lock_guard lock(mutex_);
  dial({rank, Link::Use::sending});
}

bool Connections::is_gone(int rank) {
  const std::lock_guard lock(mutex_);
  if (const Link watching{rank, Link::Use::sending}; connections_.contains(watching)) dial(watching);
  return has_closed(rank);
}

void Connections::hang_up() {
  const std::lock_guard lock(mutex_);
  ::shutdown(listener_.get(), SHUT_RDWR);
  for (const auto& [link, connection] : connections_) ::shutdown(connection.socket.get(), SHUT_RDWR);
  for (const auto& caller : callers_) ::shutdown(caller.socket.get(), SHUT_RDWR);
}

bool Connections::dials(Link link) const {
  return link.use == Link::Use::sending || (link.use == Link::Use::collectives && rank_table_.rank < link.peer);
}

Connections::Connection& Connections::dial(Link link) {
  Connection& connection = connections_[link];
  if (connection.is_ready || means_gone(connection.error) || Clock::now() < connection.retry_at) return connection;
  const Contact& contact = contacts_[static_cast<std::size_t>(link.peer)];
  try {
    if (!connection.socket) connection.socket = net::begin_connect(contact.address);
    if (!has_event(connection.socket.get(), POLLOUT)) return connection;
    Hello hello{.rank = rank_table_.rank, .use = link.use};
    contact.token.copy(hello.token.data(), hello.token.size());
    // This also reports a connection that has failed.
    if (::send(connection.socket.get(), &hello, sizeof hello, MSG_NOSIGNAL) != sizeof hello) throw_errno();
    connection.is_ready = true;
    connection.error = 0;
  } catch (const std::system_error& error) {
    if (is_out_of_descriptors(error.code().value())) refuse_more_sockets(error.code().value());
    connection.socket.reset();
    connection.error = error.code().value();
    connection.retry_at = Clock::now() + kTick;
  }
  return connection;
}

void Connections::accept_callers() {
  // Each peer has two connections at most to this rank. More than that are strangers.
  const std::size_t most = 2 * contacts_.size() + 64;
  for (std::size_t accepted = 0; accepted < most; ++accepted) {
    Caller caller{UniqueFd(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK))};
    if (!caller.socket && is_out_of_descriptors(errno)) refuse_more_sockets(errno);
    if (!caller.socket) break;
    callers_.push_back(std::move(caller));
  }
  for (auto& caller : std::exchange(callers_, {})) {
    if (!identify(caller)) callers_.push_back(std::move(caller));
  }
  while (callers_.size() > most) callers_.pop_front();
}

bool Connections::identify(Caller& caller) {
  Hello& hello = caller.hello;
  const ssize_t count =
      ::recv(caller.socket.get(), reinterpret_cast<char*>(&hello) + caller.received, sizeof hello - caller.received, 0);
  if (count <= 0) return count == 0 || errno != EAGAIN;
  caller.received += static_cast<std::size_t>(count);
  if (caller.received < sizeof hello) return false;
  if (std::string_view(hello.token.data(), hello.token.size()) == token_) {
    const Link link{hello.rank, hello.use == Link::Use::sending ? Link::Use::receiving : Link::Use::collectives};
    connections_.try_emplace(link, Connection{.socket = std::move(caller.socket), .is_ready = true});
  }
  return true;
}

bool Connections::has_closed(int rank) {
  for (auto entry = connections_.lower_bound({rank, {}}); entry != connections_.end() && entry->first.peer == rank;
       ++entry) {
    const Connection& connection = entry->second;
    if (means_gone(connection.error) || (connection.is_ready && has_event(connection.socket.get(), POLLRDHUP)))
      return true;
  }
  return false;
}

}  // namespace ddp::detail::tcp
