#pragma once

#include "launcher/context.hpp"
#include "launcher/monitor/rank_tracker.hpp"
#include "launcher/output/worker_stream.hpp"

namespace ddp::launcher {

/// The launcher's side of one worker process: its streams, its files, and the evidence of its failure.
class Worker {
 public:
  Worker(const Context& context, WorkerSpec spec, const protocol::Assignment& assignment, RankTracker& tracker,
         io::Callback on_traceback);

  /// Its own, within the log folder.
  std::string folder() const;
  void add_variables(const Environment::Variables& variables);
  void resume_from(const std::string& checkpoint);

  /// Opens its streams and returns the descriptors for the keeper's spawn order. Without `has_folder` it gets no error
  /// file, which it could wait on for ever. Throws std::system_error.
  std::vector<UniqueFd> prepare(const std::map<Stream, std::shared_ptr<const Destination>>& filtered_logs,
                                bool has_folder);

  void started(pid_t pid);
  void exited(ExitStatus status, TimePoint now);
  /// Returns the status that a shell would give.
  ExitStatus failed_to_start(int error_number, TimePoint now);

  int rank() const { return spec_.rank; }

  /// Whether it has just printed a traceback and is yet to exit.
  bool is_dying(TimePoint now);

  /// For a worker that has ended. It calls back within seconds, perhaps at once, and not after its destruction.
  void read_error_file(io::Callback done);
  /// After that.
  protocol::WorkerFailure failure(TimePoint now) const;
  /// For one that has exited with 0: the error of its own that it printed just before, if any.
  std::optional<protocol::WorkerFailure> handled_error(TimePoint now) const;

  void follow(Turn turn);
  void for_each_stream(void (WorkerStream::*action)());

 private:
  void quote_error(protocol::WorkerFailure& failure) const;

  const Context& context_;
  WorkerSpec spec_;
  int attempt_;
  int world_size_;
  bool has_error_file_ = false;
  std::optional<std::string> recorded_error_;
  std::optional<std::chrono::system_clock::time_point> recorded_at_;
  pid_t pid_ = 0;
  std::optional<ExitStatus> status_;
  TimePoint ended_at_;
  std::string start_error_;
  RankTracker& tracker_;
  io::Callback on_traceback_;
  io::Lifetime lifetime_;
  std::map<Stream, WorkerStream> streams_;  // Last, since they still pass bytes on as they close.
};

}  // namespace ddp::launcher
