#pragma once

#include <functional>

#include "launcher/diagnosis/view.hpp"
#include "launcher/monitor/probe.hpp"
#include "launcher/spec/job_spec.hpp"
#include "launcher/status/request_server.hpp"

namespace ddp::launcher {

/// What those who look in can see of a job. The callbacks may come at once or later.
struct StatusSource {
  using Done = std::function<void(JobView)>;

  std::function<JobView()> outline;  ///< Without nodes.
  std::function<void(Depth, Done)> whole_job;
  std::function<void(Done)> this_node;  ///< At Depth::gauges.
  std::function<void()> restart;        ///< Only for the job's owner.
};

/// Serves /metrics, /healthz and /readyz. Throws std::system_error.
std::unique_ptr<RequestServer> serve_http(io::EventLoop& loop, const ListenPort& port, StatusSource source);

/// Prometheus's text format.
std::string prometheus_text(const JobView& job);

}  // namespace ddp::launcher
