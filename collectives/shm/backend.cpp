// Puts the collectives and the messages behind HostBackend.

#include "collectives/shm/messages.hpp"
#include "collectives/shm/shm.hpp"

namespace ddp::detail::shm {
namespace {

class ShmBackend final : public HostBackend {
 public:
  ShmBackend(GroupContext& context, std::shared_ptr<Segment> segment)
      : member_(context, {0, context.rank_table.size()}, std::move(segment)) {}

  void collective(const Request& request) override {
    sharing_failures([&] { member_.collectives.run(request); });
  }

  void transfer(const Request* send, const Request* recv) override {
    sharing_failures([&] { shm::transfer(member_.endpoint, send, recv); });
  }

  bool try_transfer(const Request& request) override {
    bool moved = false;
    sharing_failures([&] { moved = shm::try_transfer(member_.endpoint, request); });
    return moved;
  }

  bool is_gone(int rank) override { return member_.segment->is_gone(static_cast<std::size_t>(rank)); }

  std::optional<Failure> shared_failure() override { return member_.segment->failure(); }
  void share(const Failure& failure) override { member_.share(failure); }

 private:
  void sharing_failures(const auto& operation) {
    try {
      member_.segment->throw_if_failed();
      operation();
    } catch (const Failure& failure) {
      share(failure);
      throw;
    }
  }

  BlockMember member_;
};

}  // namespace

std::unique_ptr<HostBackend> make_backend(GroupContext& context, std::shared_ptr<Segment> segment) {
  return std::make_unique<ShmBackend>(context, std::move(segment));
}

}  // namespace ddp::detail::shm
