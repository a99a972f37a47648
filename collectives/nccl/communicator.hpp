#pragma once

#include "collectives/core/request.hpp"
#include "collectives/nccl/teardown_thread.hpp"

struct ncclComm;

namespace ddp::detail {

/// Makes a call of NCCL that may wait for a peer on a thread of its own, and calls `look` meanwhile. If that throws,
/// the thread is left behind.
void run_watched(std::function<void()> call, const std::function<void()>& look);

/// The owner of an NCCL communicator. It is a blocking one, as the other kind starts a thread for every call. For one
/// thread at a time. Throws Failure, after which only abort() is allowed.
class Communicator {
 public:
  /// For rank 0, whose process then listens for the others.
  static std::string make_id();

  Communicator(int rank, int size) : rank_(rank), size_(size) {}
  Communicator(Communicator&&) = delete;
  ~Communicator() { abort(); }

  /// Collective. `look` is as for run_watched().
  void connect(const std::string& id, const std::function<void()>& look);
  ncclComm* release() { return std::exchange(handle_, nullptr); }

  /// Throws any asynchronous error. It is true only where NCCL_COMM_BLOCKING=0 has overridden our choice: until the
  /// last call has finished, no other may be made, and the operation may not be on its stream yet.
  bool in_progress() const;

  /// The call that queues the requests, which may block. Any thread may make it while others use this object. It counts
  /// as in progress for as long as the function exists.
  std::function<void()> prepare(std::span<const Request> requests);
  bool is_in_call() const { return !call_in_progress_.expired(); }

  /// NCCL does not release a communicator while a graph holds one of its operations.
  void note_capture() { has_graphs_ = true; }

  /// The orderly end, when all operations have finished.
  void close();

  /// Ends the operations in flight, which frees their streams.
  void abort();

 private:
  void end(std::function<void()> steps);

  ncclComm* handle_ = nullptr;
  bool has_graphs_ = false;
  int rank_;
  int size_;
  std::weak_ptr<void> call_in_progress_;
  TeardownThread teardown_;
};

}  // namespace ddp::detail
