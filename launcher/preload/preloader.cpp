#include "launcher/preload/preloader.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <system_error>

#include "base/net/socket.hpp"
#include "launcher/monitor/python_probe.hpp"
#include "launcher/python/sources.hpp"

namespace ddp::launcher {
namespace {

using Type = Packet::Type;

constexpr Duration kRemarkAfter = 10s;
constexpr Duration kLongestTimeout = 60s;
constexpr std::size_t kMostNamed = 5;

/// How to start the warm process: the workers' command, with the variables that they share in every attempt.
/// `python_path` are the folders that come before the user's own. python/warm_process.py is the other end.
Command make_warm_command(const JobSpec& spec, const NodePlan& plan, const Environment& inherited,
                          std::vector<std::string> python_path, pid_t keeper) {
  WorkerSpec warm{.arguments = spec.program.whole_command(), .variables = node_variables(spec, plan, inherited)};
  warm.arguments.insert(warm.arguments.begin() + 2, {"-c", "pass"});  // After "python -u".
  const auto& cpus = plan.slots.front().cpus;
  if (std::ranges::all_of(plan.slots, [&](const auto& slot) { return slot.cpus == cpus; })) warm.cpus = cpus;

  std::vector<std::string> withheld = {"TORCHELASTIC_ERROR_FILE", "DDP_REPORT_FILE", "DDP_STEP_PAGE"};
  if (spec.timer_file) withheld.emplace_back("TORCHELASTIC_TIMER_FILE");
  if (spec.checkpoints) withheld.emplace_back(kCheckpointVariable);
  for (const auto& variable : make_worker_spec(spec, plan, {}, 0, inherited).variables) {
    if (!warm.variables.contains(variable.first)) withheld.push_back(variable.first);
  }

  if (const auto own = inherited.non_empty("PYTHONPATH")) python_path.push_back(*own);
  warm.variables.insert({{"PYTHONPATH", join(python_path, ":")},
                         {"DDP_WARM_KEEPER", std::to_string(keeper)},
                         {"DDP_WARM_MODULES", join(spec.preload, ",")},
                         {"DDP_WARM_WITHHELD", join(withheld, ",")},
                         {"DDP_WARM_WORDS", std::to_string(spec.program.whole_command().size())}});
  return make_command(spec, warm, inherited);
}

}  // namespace

Preloader::Preloader(const Context& context, KeeperChannel& keeper) : context_(context), keeper_(keeper) {
  if (context.spec.preload.empty()) return;
  state_ = State::importing;
  for (const auto& [name, source] : kWarmProcessFiles)
    context.scratch.keep_file(fmt::format("preload/{}", name), source);
  if (context.spec.python_stacks) keep_python_hook(context.scratch);
  context.scratch.make(lifetime_.guard([this](const ScratchFolder::Result& files) {
    try {
      start(files);
    } catch (const std::system_error& error) {
      go_cold(fmt::format("its process could not be set up: {}", error.what()));
    }
  }));
}

void Preloader::start(const ScratchFolder::Result& files) {
  const auto& scratch = context_.scratch.path();
  std::vector python_path = {scratch + "/preload"};
  if (const auto error = files.error(python_path.front())) throw std::system_error(error, "cannot write to " + scratch);
  if (context_.spec.python_stacks && has_python_hook(context_.scratch, files)) python_path.push_back(scratch);

  auto [ours, theirs] = net::socket_pair(SOCK_STREAM);
  std::vector<UniqueFd> descriptors;
  descriptors.push_back(pack_command(
      make_warm_command(context_.spec, context_.plan, context_.environment, python_path, context_.keeper.pid())));
  descriptors.push_back(std::move(theirs));
  for (const Stream stream : {Stream::out, Stream::err}) descriptors.push_back(open_stream(stream));
  descriptors.emplace_back(::fcntl(ours.get(), F_DUPFD_CLOEXEC, 0));
  if (!descriptors.back()) throw_errno();
  orders_ = UniqueFd(::fcntl(ours.get(), F_DUPFD_CLOEXEC, 0));
  keeper_.send({.type = Type::spawn_warm}, std::move(descriptors));
  news_.emplace(context_.loop, std::move(ours),
                io::PipeReader::Handlers{[this](std::string_view bytes) { lines_.feed(bytes); }});
}

/// It is a terminal just when the first worker's is, since modules look at that as they are imported.
UniqueFd Preloader::open_stream(Stream stream) {
  const auto first = route_stream(context_.spec, {.local_rank = context_.plan.first_local_rank}, 1, stream, false);
  WorkerStream::Files files;
  if (first.to_file) files.log = context_.logs.open("preload.log");
  const auto opened = streams_.try_emplace(stream, context_.loop, context_.outputs, stream,
                                           Route{.to_console = first.to_console, .to_file = first.to_file},
                                           std::move(files), [](std::string_view) {});
  opened.first->second.stop_pausing();
  return opened.first->second.take_workers_end();
}

void Preloader::when_settled(io::Callback callback) {
  on_settled_ = std::move(callback);
  remark_timer_.cancel();
  timeout_timer_.cancel();
  if (!on_settled_) return;
  const auto importing = [this] { return module_.empty() ? "Python to start" : "the import of " + module_; };
  remark_timer_.after(kRemarkAfter, [this, importing] {
    context_.reporter.report(Notice::waiting("--preload: waiting for {}", importing()));
  });
  // Cold workers that are stuck in the same import are diagnosed like any others, so they start before that is due.
  const auto timeout =
      std::min(kLongestTimeout, context_.spec.hang.shortest_at_start().value_or(2 * kLongestTimeout) / 2);
  timeout_timer_.after(timeout, [this, importing, timeout] {
    context_.reporter.warn(
        "--preload has waited {} for {}. This attempt's workers start cold, and later ones may start warm.",
        format_duration(timeout), importing());
    settle(State::importing);
  });
}

bool Preloader::on_packet(const Packet& packet) {
  switch (packet.type) {
    case Type::warm_started: pid_ = packet.value; return true;
    case Type::warm_failed:
      go_cold(fmt::format("its process could not be used: {}", error_text(packet.value)));
      return true;
    case Type::warm_exited: on_exit(decode_wait_status(packet.value)); return true;
    default: return false;
  }
}

void Preloader::on_line(std::string_view line) {
  const auto kind = line.substr(0, line.find(' '));
  const auto text = printable(std::string(trim(line.substr(kind.size()))));
  if (kind == "importing") module_ = text;
  if (kind == "unsafe") go_cold(text);
  if (kind == "left_out") context_.reporter.report_once(Notice::info("--preload auto leaves out {}", text));
  if (kind != "ready" || !is_importing()) return;
  for (auto& stream : streams_) stream.second.catch_up();
  if (!was_ready_ && !text.empty()) {
    const auto names = split(text, ',');
    context_.reporter.report(Notice::info("preloaded {} in {}",
                                          is_auto() ? list_some(names, kMostNamed) : join(names, ", "),
                                          format_duration(Clock::now() - started_)));
  }
  was_ready_ = true;
  if (wants_refresh_) return send_refresh();
  settle(State::warm);
}

std::optional<std::string> Preloader::on_note(const HookNote& note) {
  const auto& kind = note.fields[0];
  const auto text = printable(note.fields[1]);
  if (kind == "outdated")
    context_.reporter.report_once(Notice::info("--preload auto: {}, so these workers start cold", text));
  if (kind == "shadowed")
    context_.reporter.report_once(Notice::warning("--preload: {}, and is ignored until the next launch", text));
  if (kind == "ignored") {
    context_.reporter.report_once(
        Notice::warning("--preload: {}, which is too late for a module that was preloaded. {}", text,
                        is_auto() ? "Later attempts leave it out" : "Leave it out of the list, or use --preload auto"));
  }
  if (kind == "unused") {
    context_.reporter.report_once(
        Notice::warning("--preload auto had loaded {}, which the script has not imported this time. If that changes "
                        "other libraries, run `ddplaunch restart`; later attempts leave it out",
                        text));
  }
  const bool report_follows = kind == "unused" || (kind == "outdated" && context_.spec.python_stacks);
  if (!is_auto() || report_follows) return std::nullopt;
  wants_refresh_ = state_ != State::cold;
  if (is_warm()) send_refresh();
  return kind == "conflict" ? std::optional(fmt::format("{}, which --preload auto had loaded", text)) : std::nullopt;
}

void Preloader::send_refresh() {
  wants_refresh_ = false;
  state_ = State::importing;
  if (::send(orders_.get(), "r", 1, MSG_NOSIGNAL | MSG_DONTWAIT) != 1) go_cold("its process takes no orders");
}

void Preloader::on_exit(ExitStatus status) {
  if (news_) news_->catch_up();  // The end of its stderr explains more than its status.
  if (is_importing() && module_.empty() && status.success()) {
    go_cold(fmt::format("{} does not load sitecustomize.py from PYTHONPATH", context_.spec.program.executable));
  } else {
    go_cold(fmt::format("its process {}{}", status.describe(),
                        is_importing() && !module_.empty() ? " while importing " + module_ : ""));
  }
}

void Preloader::go_cold(const std::string& reason) {
  if (state_ == State::cold) return;
  pid_ = 0;
  streams_.clear();
  context_.reporter.warn("--preload: {}. Workers start cold from now on{}", reason,
                         reason.starts_with("importing ") ? fmt::format("; leave {} out of the list.", module_) : ".");
  settle(State::cold);
}

void Preloader::settle(State state) {
  state_ = state;
  remark_timer_.cancel();
  timeout_timer_.at(TimePoint(), [this] { io::call_once(on_settled_); });
}

}  // namespace ddp::launcher
