#include "launcher/process/subprocess.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>
#include <system_error>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/process/signals.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kTimeToDie = 1s;

std::string contents(const UniqueFd& file) { return read_file(fmt::format("/proc/self/fd/{}", file.get())); }

}  // namespace

Subprocess::Subprocess(const std::vector<std::string>& command, const Environment& environment,
                       Environment::Variables changes)
    : out_(::memfd_create("stdout", MFD_CLOEXEC)), err_(::memfd_create("stderr", MFD_CLOEXEC)) {
  ::signal(SIGCHLD, SIG_DFL);  // An inherited ignore would throw the status away.
  block_signals({SIGCHLD});
  const Command child{command.front(), command, environment.entries(std::move(changes))};
  try {
    const UniqueFd nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
    pid_ = spawn(child, {nothing.get(), out_.get(), err_.get()});
  } catch (const std::system_error& error) {
    status_ = {.code = kExitCannotExecute};
    start_error_ = fmt::format("cannot run {}: {}", command.front(), error.code().message());
  }
}

Subprocess::~Subprocess() {
  if (status_) return;
  ::kill(-pid_, SIGKILL);
  await_child(pid_, Clock::now() + kTimeToDie);
}

Subprocess::Result Subprocess::await(TimePoint deadline) {
  if (!status_) status_ = await_child(pid_, deadline);
  return {status_, contents(out_), start_error_ + contents(err_)};
}

}  // namespace ddp::launcher
