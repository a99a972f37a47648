#include "bare_nccl.hpp"

#include <nccl.h>

#include <algorithm>

#include "base/text.hpp"
#include "gpu/runtime/runtime.hpp"

namespace bench {
namespace {

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(fmt::format("bare NCCL failed: {}", ncclGetErrorString(result)));
}

class Communicator final : public BareNccl {
 public:
  explicit Communicator(ddp::Group& group) {
    ncclUniqueId id{};
    if (group.rank() == 0) check(ncclGetUniqueId(&id));
    group.all_gather_bytes({id.internal, sizeof id.internal}).front().copy(id.internal, sizeof id.internal);
    check(ncclCommInitRank(&handle_, group.size(), id, group.rank()));
  }
  Communicator(Communicator&&) = delete;
  ~Communicator() override { ncclCommAbort(handle_); }

  Call counterpart(const Collective& collective, ddp::Buffer input, ddp::Buffer output) override {
    const auto count = std::min(input.count(), output.count());
    const auto call = [](auto function, auto... arguments) -> Call {
      return [=](bool wait) {
        check(function(arguments..., nullptr));
        if (wait) ddp::cuda::synchronize({});
      };
    };
    void* from = input.data();
    void* to = output.data();
    const auto name = collective.name;
    if (name == "all_reduce") return call(ncclAllReduce, from, to, count, ncclFloat32, ncclSum, handle_);
    if (name == "reduce") return call(ncclReduce, from, to, count, ncclFloat32, ncclSum, 0, handle_);
    if (name == "reduce_scatter") return call(ncclReduceScatter, from, to, count, ncclFloat32, ncclSum, handle_);
    if (name == "broadcast") return call(ncclBroadcast, from, to, count, ncclFloat32, 0, handle_);
    if (name == "all_gather") return call(ncclAllGather, from, to, count, ncclFloat32, handle_);
    return {};
  }

 private:
  ncclComm_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<BareNccl> BareNccl::join(ddp::Group& group) { return std::make_unique<Communicator>(group); }

}  // namespace bench
