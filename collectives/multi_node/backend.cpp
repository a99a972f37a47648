#include "collectives/multi_node/collective.hpp"
#include "collectives/multi_node/multi_node.hpp"
#include "collectives/shm/messages.hpp"

namespace ddp::detail {
namespace {

class MultiNodeBackend final : public HostBackend {
 public:
  MultiNodeBackend(GroupContext& context, Bootstrap& bootstrap)
      : context_(context),
        blocks_(context.rank_table),
        connections_(context, bootstrap),
        member_(context, block(), shm::share_segment(context, block(), bootstrap)) {}

  void collective(const Request& request) override {
    settling_failures(request, [&] { MultiNodeCollective(request, blocks_, member_, connections_, scratch_).run(); });
  }

  void transfer(const Request* send, const Request* recv) override {
    const Request& request = recv != nullptr ? *recv : *send;
    settling_failures(request, [&] {
      if (block().holds(request.signature.peer)) return shm::transfer(member_.endpoint, send, recv);
      tcp::Exchange exchange(context_, connections_, request);
      if (send != nullptr) exchange.add_message(*send);
      if (recv != nullptr) exchange.add_message(*recv);
      exchange.finish();
    });
  }

  bool can_pair(int to, int from) const override { return block().holds(to) == block().holds(from); }

  bool try_transfer(const Request& request) override {
    bool moved = false;
    if (block().holds(request.signature.peer))
      settling_failures(request, [&] { moved = shm::try_transfer(member_.endpoint, request); });
    return moved;
  }

  bool is_gone(int rank) override {
    return block().holds(rank) ? member_.segment->is_gone(member_.endpoint.in_block(rank)) : connections_.is_gone(rank);
  }

  void watch(int rank) override {
    if (!block().holds(rank)) connections_.watch(rank);
  }

  std::optional<Failure> shared_failure() override { return member_.segment->failure(); }

  void share(const Failure& failure) override {
    member_.share(failure);
    connections_.hang_up();
  }

 private:
  const shm::Block& block() const { return blocks_.at(blocks_.own); }

  /// The cause is settled before this rank hangs up, so that its peers do not take it for the one at fault.
  void settling_failures(const Request& request, const auto& operation) {
    try {
      member_.segment->throw_if_failed();
      operation();
    } catch (const Failure& seen) {
      auto cause = context_.settle(seen, request);
      share(cause);
      throw std::move(cause);
    }
  }

  GroupContext& context_;
  Blocks blocks_;
  tcp::Connections connections_;
  shm::BlockMember member_;
  std::vector<std::byte> scratch_;
};

}  // namespace

std::unique_ptr<HostBackend> make_multi_node_backend(GroupContext& context, Bootstrap& bootstrap) {
  return std::make_unique<MultiNodeBackend>(context, bootstrap);
}

}  // namespace ddp::detail
