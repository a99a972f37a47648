#include "rendezvous/transport/store_host.hpp"

#include "base/net/socket.hpp"
#include "base/text.hpp"

namespace ddp::transport {

StoreHost::StoreHost(io::EventLoop& loop, std::optional<std::size_t> memory_limit,
                     std::optional<std::set<std::string>> members,
                     const std::function<void(const std::string&)>& on_trouble)
    : loop_(loop),
      members_(std::move(members)),
      on_trouble_(on_trouble),
      service_(loop, on_trouble, memory_limit.value_or(store::kDefaultMemoryLimit)) {}

void StoreHost::listen(UniqueFd listening) {
  listener_.emplace(loop_, std::move(listening), [this](UniqueFd client) { adopt(std::move(client)); }, on_trouble_);
}

void StoreHost::adopt(UniqueFd client) {
  if (members_) {
    const auto peer = net::peer_address(client.get());
    if (!peer) return;
    if (!members_->contains(peer->host()) && !net::is_local(*peer)) {
      if (told_of_stranger_) return;
      told_of_stranger_ = true;
      on_trouble_(fmt::format("the store refused {}, which is not an address of one of the job's nodes", peer->host()));
      return;
    }
  }
  service_.adopt(std::move(client));
}

}  // namespace ddp::transport
