#pragma once

#include <functional>

#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// Lets the tasks of a step learn each other's hosts, through a folder under a shared $HOME. Each makes an empty file
/// named after its number and its host, so that one listing tells all. The file stays for as long as this object does.
class HostExchange {
 public:
  /// Throws LaunchError.
  HostExchange(const Step& step, const Environment& environment);
  HostExchange(HostExchange&&) = delete;
  ~HostExchange();

  /// Blocks until it has the host of every task, and tells of a long wait. Throws LaunchError after `timeout`.
  std::vector<std::string> await_hosts(Duration timeout, const std::function<void(const Notice&)>& tell) const;

 private:
  int task_count_;
  std::string starter_;
  std::string folder_;
  std::string own_file_;
};

}  // namespace ddp::launcher
