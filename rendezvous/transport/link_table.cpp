#include "rendezvous/transport/link_table.hpp"

#include "base/net/socket.hpp"

namespace ddp::transport {

using namespace protocol;

void LinkTable::add(LinkId id, std::unique_ptr<Link> link) {
  link->set_handlers({.on_message = [this, id](const Message& message) { on_message(id, message); },
                      .on_closed = [this, id] { lose(id, links_.at(id)->end()); }});
  links_[id] = std::move(link);
}

LinkId LinkTable::accept(std::unique_ptr<Link> link) {
  if (unjoined_.size() >= most_unjoined_) lose(unjoined_.begin()->first, LinkEnd::broken);
  const LinkId id = last_accepted_ += 2;
  add(id, std::move(link));
  unjoined_.try_emplace(id, loop_).first->second.after(kGreetingTimeout, [this, id] { lose(id, LinkEnd::broken); });
  return id;
}

void LinkTable::on_message(LinkId id, const Message& message) {
  if (std::holds_alternative<Join>(message)) unjoined_.erase(id);
  const auto* status = std::get_if<PeerStatus>(&message);
  const auto claimed = net::Address::parse(status != nullptr ? status->self.address : "");
  const auto peer = claimed && claimed->is_loopback() ? net::peer_address(fd(id)) : std::nullopt;
  if (!peer) return handlers_.on_message(id, message);
  // A launcher that knows only its loopback address listens on all.
  PeerStatus located = *status;
  located.self.address = peer->host();
  handlers_.on_message(id, located);
}

void LinkTable::send(LinkId id, const Message& message) {
  if (const auto link = links_.find(id); link != links_.end()) link->second->send(message);
}

void LinkTable::close(LinkId id) {
  links_.erase(id);
  unjoined_.erase(id);
}

int LinkTable::fd(LinkId id) const {
  const auto link = links_.find(id);
  return link == links_.end() ? -1 : link->second->fd();
}

void LinkTable::lose(LinkId id, LinkEnd how) {
  close(id);
  handlers_.on_closed(id, how);
}

}  // namespace ddp::transport
