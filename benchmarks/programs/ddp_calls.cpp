#include <ddp/ddp.hpp>

#include "timed_calls.hpp"

namespace {

struct Ddp {
  int rank() const { return world.rank(); }
  void barrier() { world.barrier(); }
  void all_reduce(std::vector<float>& data) { world.all_reduce(data, ddp::Op::sum); }
  double mean(double value) { return world.all_reduce_value(value, ddp::Op::average); }

  void swap(std::vector<float>& out, std::vector<float>& in) {
    auto receiving = world.recv_async(in, rank() ^ 1);
    auto sending = world.send_async(out, rank() ^ 1);
    receiving.wait();
    sending.wait();
  }

  ddp::Group world = ddp::init();
};

}  // namespace

int main(int argc, char** argv) try {
  Ddp library;
  return timed_calls::run(library, argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
