#pragma once

#include "base/environment.hpp"
#include "base/unique_fd.hpp"
#include "launcher/process/spawn.hpp"

namespace ddp::launcher {

/// A short-lived child whose output is kept. It is killed with its process group when this is destroyed.
class Subprocess {
 public:
  struct Result {
    std::optional<ExitStatus> status;  ///< Empty if it is still running.
    std::string out;
    std::string err;

    bool success() const { return status && status->success(); }
  };

  /// `command` starts with a path. `changes` go on top of `environment`. Blocks SIGCHLD. A program that cannot be
  /// started counts as having failed.
  Subprocess(const std::vector<std::string>& command, const Environment& environment,
             Environment::Variables changes = {});
  Subprocess(Subprocess&&) = delete;
  ~Subprocess();

  /// May be called again after a deadline has passed.
  Result await(TimePoint deadline);

 private:
  UniqueFd out_;
  UniqueFd err_;
  pid_t pid_ = 0;
  std::optional<ExitStatus> status_;
  std::string start_error_;
};

}  // namespace ddp::launcher
