#include "collectives/nccl/nccl.hpp"

namespace ddp {

std::optional<NcclInfo> nccl_info() { return std::nullopt; }

std::unique_ptr<detail::DeviceBackend> detail::make_nccl_backend(GroupContext&, Bootstrap&, HostBackend*) {
  throw Failure::own("ddp was built without NCCL");
}

ncclComm* detail::connect_nccl(GroupContext&, Bootstrap&) { throw Failure::own("ddp was built without NCCL"); }

}  // namespace ddp
