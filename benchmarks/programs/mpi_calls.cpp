#include <mpi.h>

#include "timed_calls.hpp"

namespace {

struct Mpi {
  Mpi() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }
  Mpi(Mpi&&) = delete;
  ~Mpi() { MPI_Finalize(); }

  int rank() const { return own_rank; }
  void barrier() { MPI_Barrier(MPI_COMM_WORLD); }

  void all_reduce(std::vector<float>& data) {
    MPI_Allreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }

  void swap(std::vector<float>& out, std::vector<float>& in) {
    std::array<MPI_Request, 2> requests{};
    MPI_Irecv(in.data(), static_cast<int>(in.size()), MPI_FLOAT, own_rank ^ 1, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out.data(), static_cast<int>(out.size()), MPI_FLOAT, own_rank ^ 1, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
  }

  double mean(double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return value / size;
  }

  int own_rank = 0;
  int size = 0;
};

}  // namespace

int main(int argc, char** argv) {
  Mpi mpi;
  return timed_calls::run(mpi, argc, argv);
}
