#include "launcher/monitor/worker_channels.hpp"

#include "launcher/checkpoints/catalog.hpp"
#include "launcher/monitor/python_probe.hpp"

namespace ddp::launcher {

void WorkerChannels::open(io::Callback done) {
  ScratchFolder& scratch = context_.scratch;
  if (context_.spec.python_stacks) keep_python_hook(scratch);
  if (const auto& file = context_.spec.timer_file)
    timers_.emplace(attempt_, file->empty() ? scratch.path() + "/timer_requests" : *file);
  scratch.make(lifetime_.guard([this, done = std::move(done)](const ScratchFolder::Result& result) {
    made_ = result;
    warn_of_missing_channels();
    done();
  }));
}

void WorkerChannels::warn_of_missing_channels() {
  if (!made_.answered) return;  // The folder has told of that.
  const auto& folder = context_.scratch.path();
  if (made_.folder) {
    context_.reporter.warn(
        "cannot create {}: {}. The job goes on without Python stacks and workers' reports; set TMPDIR.", folder,
        made_.folder.message());
  } else if (const auto error = made_.error(folder + "/reports_")) {
    context_.reporter.warn("workers' reports will be lost: cannot make a pipe in {}: {}", folder, error.message());
  }
  if (const auto error = timers_ ? made_.error(timers_->path()) : std::error_code()) {
    context_.reporter.warn("workers' timers will not work: cannot make the pipe {}: {}", timers_->path(),
                           error.message());
  }
}

Environment::Variables WorkerChannels::variables_for(int worker) const {
  const auto& pipe = reports_.pipe_of(worker);
  Environment::Variables variables = {{"DDP_REPORT_FILE", made_.error(pipe) ? "/dev/null" : pipe}};
  if (context_.spec.python_stacks && has_python_hook(context_.scratch, made_)) {
    const auto& folder = context_.scratch.path();
    const auto own = context_.environment.non_empty("PYTHONPATH");
    variables["DDP_STEP_PAGE"] = attempt_.sampler.step_pages().address_of(worker);
    variables["PYTHONPATH"] = own ? fmt::format("{}:{}", folder, *own) : folder;
    if (context_.checkpoints != nullptr) variables.merge(context_.checkpoints->hook_variables());
  }
  if (timers_ && !made_.error(timers_->path())) variables["TORCHELASTIC_TIMER_FILE"] = timers_->path();
  return variables;
}

}  // namespace ddp::launcher
