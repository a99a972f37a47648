#pragma once

#include <functional>

#include "launcher/diagnosis/view.hpp"
#include "launcher/monitor/probe.hpp"

namespace ddp::launcher {

/// What those who look in can see of a job. The callbacks may come at once or later.
struct StatusSource {
  using Done = std::function<void(JobView)>;

  std::function<JobView()> outline;  ///< Without nodes.
  std::function<void(Depth, Done)> whole_job;
  std::function<void(Done)> this_node;  ///< At Depth::gauges.
};

}  // namespace ddp::launcher
