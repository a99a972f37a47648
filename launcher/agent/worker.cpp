#include "launcher/agent/worker.hpp"

#include <fcntl.h>

#include "launcher/events/json_files.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

constexpr const char* kErrorFile = "/error.json";

std::string explain_start_error(const std::string& executable, int error_number) {
  auto text = fmt::format("{}: {}", executable, error_text(error_number));
  switch (error_number) {
    case ENOENT:
      return text +
             "\nIf the file is there, its interpreter or loader is not: check its #! line, "
             "also for a CRLF ending.";
    case ENOEXEC:
      return fmt::format("{}\nA script needs a #! line, and a binary must be built for this machine.", text);
    case EMFILE: return fmt::format("{}\nRaise the limit with `ulimit -n`.", text);
    case EAGAIN: return fmt::format("{}\nThe limit on processes is reached; see `ulimit -u`.", text);
    default: return text;
  }
}

UniqueFd open_stdin(bool inherit) {
  UniqueFd input(inherit ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3) : ::open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!input) throw_errno();
  return input;
}

}  // namespace

Worker::Worker(const Context& context, WorkerSpec spec, const protocol::Assignment& assignment, RankTracker& tracker,
               io::Callback on_traceback)
    : context_(context),
      spec_(std::move(spec)),
      attempt_(assignment.attempt),
      world_size_(assignment.world_size),
      tracker_(tracker),
      on_traceback_(std::move(on_traceback)) {}

std::string Worker::folder() const { return fmt::format("attempt_{}/{}", attempt_, spec_.local_rank); }

void Worker::add_variables(const Environment::Variables& variables) {
  spec_.variables.insert(variables.begin(), variables.end());
}

void Worker::resume_from(const std::string& checkpoint) {
  spec_.variables[kCheckpointVariable] = checkpoint;
  for (auto& word : context_.spec.checkpoints->resume_arguments(checkpoint)) spec_.arguments.push_back(std::move(word));
}

std::vector<UniqueFd> Worker::prepare(const std::map<Stream, std::shared_ptr<const Destination>>& filtered_logs,
                                      bool has_folder) {
  const JobSpec& job = context_.spec;
  has_error_file_ = has_folder;
  spec_.variables["TORCHELASTIC_ERROR_FILE"] =
      has_folder ? fmt::format("{}/{}{}", context_.logs.path(), folder(), kErrorFile) : "";

  const auto route_of = [&](Stream stream) {
    return route_stream(job, spec_, world_size_, stream, context_.outputs.console(stream).is_terminal());
  };
  if (const auto columns = context_.environment.integer("COLUMNS");
      columns && context_.outputs.console(Stream::out).is_terminal())
    spec_.variables["COLUMNS"] = std::to_string(columns_beside(route_of(Stream::out).prefix, *columns));

  std::vector<UniqueFd> descriptors;
  descriptors.push_back(pack_command(make_command(job, spec_, context_.environment)));
  descriptors.push_back(open_stdin(job.gets_stdin(spec_.rank)));
  for (const Stream stream : {Stream::out, Stream::err}) {
    auto route = route_of(stream);
    WorkerStream::Files files;
    if (route.to_file) {
      context_.logs.keep_for_output();
      files.log =
          context_.logs.open(fmt::format("{}{}", folder(), stream == Stream::out ? "/stdout.log" : "/stderr.log"));
    }
    if (!route.filters.empty()) files.filtered = filtered_logs.at(stream);
    const auto on_bytes = [this, stream](std::string_view bytes) {
      const auto now = Clock::now();
      tracker_.wrote(stream, bytes, now);
      if (tracker_.stderr_tail().began_traceback(now)) on_traceback_();
    };
    const auto opened = streams_.try_emplace(stream, context_.loop, context_.outputs, stream, std::move(route),
                                             std::move(files), on_bytes);
    descriptors.push_back(opened.first->second.take_workers_end());
  }
  spec_.variables.clear();
  return descriptors;
}

void Worker::started(pid_t pid) {
  pid_ = pid;
  tracker_.started(pid);
  context_.reporter.report(WorkerStarted{attempt_, spec_.rank, spec_.local_rank, pid_, spec_.gpu});
}

void Worker::exited(ExitStatus status, TimePoint now) {
  status_ = status;
  ended_at_ = now;
  for_each_stream(&WorkerStream::catch_up);
  tracker_.exited(status.shell_status(), now);
  context_.reporter.report(WorkerExited{attempt_, spec_.rank, pid_, status});
}

ExitStatus Worker::failed_to_start(int error_number, TimePoint now) {
  status_ = {.code = error_number == ENOENT ? kExitNotFound : kExitCannotExecute};
  ended_at_ = now;
  start_error_ = explain_start_error(context_.spec.program.executable, error_number);
  return *status_;
}

bool Worker::is_dying(TimePoint now) {
  if (status_ || !streams_.contains(Stream::err)) return false;
  streams_.at(Stream::err).catch_up();
  return tracker_.stderr_tail().raised_at(now).has_value();
}

void Worker::read_error_file(io::Callback done) {
  if (!has_error_file_ || pid_ == 0) return done();
  context_.logs.read(folder() + kErrorFile,
                     lifetime_.guard([this, done = std::move(done)](const std::optional<LogFolder::File>& file) {
                       if (file) {
                         recorded_error_ = parse_error_file(file->content);
                         recorded_at_ = date_error_file(file->content, file->written);
                       }
                       done();
                     }));
}

protocol::WorkerFailure Worker::failure(TimePoint now) const {
  protocol::WorkerFailure failure{
      .rank = spec_.rank,
      .local_rank = spec_.local_rank,
      .host = context_.spec.node.name,
      .pid = pid_,
      .gpu = spec_.gpu,
      .status = *status_,
      .age = now - std::min(ended_at_, tracker_.stderr_tail().raised_at(ended_at_).value_or(kNever))};
  if (pid_ == 0) {
    failure.error = start_error_;
    failure.error_source = "The system said";
    failure.final_because = "it would fail in the same way";
    return failure;
  }
  quote_error(failure);
  if (recorded_error_ && recorded_at_)
    failure.age = std::max<Duration>(failure.age, std::chrono::system_clock::now() - *recorded_at_);
  failure.blames_peer = blames_peer(failure.error);
  failure.final_because = context_.spec.why_final(status_->shell_status());
  return failure;
}

void Worker::quote_error(protocol::WorkerFailure& failure) const {
  const auto& stderr_tail = tracker_.stderr_tail();
  failure.error = stderr_tail.excerpt();
  failure.error_source = "Its last stderr";
  const auto uncaught = status_->code == 1 ? excerpt(tracker_.python_end().traceback) : "";
  const bool left_no_error =
      context_.spec.program.is_python() && status_->signal == 0 && !stderr_tail.ends_with_traceback();
  if (recorded_error_) {
    failure.error = excerpt(*recorded_error_);
    failure.error_source = "From its error file";
  } else if (!uncaught.empty()) {
    if (uncaught != failure.error) failure.error_source = "Its uncaught exception";
    failure.error = uncaught;
  } else if (auto output = left_no_error ? tracker_.last_output() : ""; !output.empty()) {
    failure.error = std::move(output);
    failure.error_source = "Its last output";
  }
}

std::optional<protocol::WorkerFailure> Worker::handled_error(TimePoint now) const {
  if (!tracker_.ended_on_error()) return std::nullopt;
  auto error = failure(now);
  return error.blames_peer ? std::nullopt : std::optional(std::move(error));
}

void Worker::follow(Turn turn) {
  for (auto& entry : streams_) entry.second.follow(turn);
}

void Worker::for_each_stream(void (WorkerStream::*action)()) {
  for (auto& entry : streams_) (entry.second.*action)();
}

}  // namespace ddp::launcher
