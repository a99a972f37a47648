#pragma once

#include "collectives/core/request.hpp"
#include "collectives/nccl/teardown_thread.hpp"

struct ncclComm;

namespace ddp::detail {

/// The owner of a non-blocking NCCL communicator. No call waits for a peer without a limit. For one thread at
/// a time. Throws Failure, after which only abort() is allowed.
class Communicator {
 public:
  /// For rank 0, whose process then listens for the others.
  static std::string make_id();

  /// Starts to connect.
  Communicator(const std::string& id, int rank, int size);
  Communicator(Communicator&&) = delete;
  ~Communicator() { abort(); }

  /// Whether NCCL is still working on the last call. Until it has finished, no other may be made, and the
  /// operation may not be on its stream yet. Throws any asynchronous error.
  bool in_progress() const;

  void enqueue(std::span<const Request> requests);

  /// The orderly end, when all operations have finished.
  void close();

  /// Ends the operations in flight, which frees their streams.
  void abort();

 private:
  void enqueue(const Request& request);

  ncclComm* handle_ = nullptr;
  int rank_;
  int size_;
  TeardownThread teardown_;
};

}  // namespace ddp::detail
