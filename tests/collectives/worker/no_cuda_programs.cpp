#include "worker.hpp"

namespace ddp::test {

void graphs(Setup&) { throw std::runtime_error("needs NCCL and CUDA 11.4"); }
void own_communicator(Setup&) { throw std::runtime_error("needs NCCL and CUDA 11.4"); }

}  // namespace ddp::test
