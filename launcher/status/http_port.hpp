#pragma once

#include "launcher/spec/job_spec.hpp"
#include "launcher/status/request_server.hpp"
#include "launcher/status/status_source.hpp"

namespace ddp::launcher {

/// Serves /metrics, /healthz and /readyz. Throws std::system_error.
std::unique_ptr<RequestServer> serve_http(io::EventLoop& loop, const ListenPort& port, StatusSource source);

/// Prometheus's text format.
std::string prometheus_text(const JobView& job);

}  // namespace ddp::launcher
