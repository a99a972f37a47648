#include "collectives/gloo/gloo.hpp"

namespace ddp::detail {

bool has_gloo() { return false; }

std::unique_ptr<HostBackend> make_gloo_backend(GroupContext&, Bootstrap&) {
  throw Failure::own("ddp was built without Gloo");
}

}  // namespace ddp::detail
