#include "worker.hpp"

namespace ddp::test {

void graphs(Setup&) { throw std::runtime_error("built without NCCL"); }
void own_communicator(Setup&) { throw std::runtime_error("built without NCCL"); }

}  // namespace ddp::test
