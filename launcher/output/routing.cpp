#include "launcher/output/routing.hpp"

#include "launcher/plan/macros.hpp"

namespace ddp::launcher {
namespace {

std::string expand_template(const std::string& text, const JobSpec& spec, const WorkerSpec& worker) {
  Macros macros;
  for (const auto& [name, value] : Macros{{"role_name", spec.role},
                                          {"local_rank", std::to_string(worker.local_rank)},
                                          {"rank", std::to_string(worker.rank)},
                                          {"hostname", spec.node.name}}) {
    macros[fmt::format("${{{}}}", name)] = macros['$' + name] = value;
  }
  return expand_macros(text, macros);
}

}  // namespace

Route route_stream(const JobSpec& spec, const WorkerSpec& worker, int world_size, Stream stream,
                   bool console_is_terminal) {
  using Prefix = OutputSpec::Prefix;
  const OutputSpec& output = spec.output;
  const bool teed = output.tee.has(worker.local_rank, stream);
  const bool redirected = output.redirects.has(worker.local_rank, stream);
  const bool shown = !output.console_ranks || output.console_ranks->contains(worker.local_rank);

  Route route{.to_console = shown && (teed || !redirected), .to_file = teed || redirected};
  if (const auto filters = output.duplicate_filters.find(stream); teed && filters != output.duplicate_filters.end()) {
    route.filters = filters->second;
  }
  if (output.prefix == Prefix::never) return route;
  if (output.prefix_template) {
    route.prefix = expand_template(*output.prefix_template, spec, worker);
  } else if (teed) {
    route.prefix = fmt::format("[{}{}]:", spec.role, worker.local_rank);
  } else if (output.prefix == Prefix::always || (console_is_terminal && world_size > 1)) {
    route.prefix = fmt::format("[{}] ", worker.rank);
  }
  return route;
}

}  // namespace ddp::launcher
