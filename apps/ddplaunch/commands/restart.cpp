#include "apps/ddplaunch/commands/entry_points.hpp"

#include <thread>

#include "apps/ddplaunch/commands/running_jobs.hpp"
#include "launcher/spec/secret_source.hpp"

namespace ddp::cli {

using namespace launcher;

constexpr Duration kTimeToRestart = 10s;
constexpr Duration kRestartCheck = 20ms;

int run_restart(const CommandWords& words, const std::optional<std::string>& secret_variable) {
  const auto secret = read_secret(words.get("secret-file"), secret_variable);
  const auto launchers = find_jobs(words.operand, secret);
  if (launchers.empty()) {
    throw LaunchError(1,
                      "no job of yours{} runs on this node. Run this on one of the job's nodes. A job that has failed "
                      "waits only under --hold.",
                      words.operand.empty() ? "" : fmt::format(" matches '{}' and", printable(words.operand)));
  }
  if (launchers.size() > 1)
    throw LaunchError("{} jobs run here; name one, as `ddplaunch status` lists them", launchers.size());
  const auto& [socket, before] = launchers.front();
  const auto name = printable(before.job);
  auto job = ask_launcher(socket, StatusRequest::restart, secret).job;
  // This node may be a spare, which would see nothing of the restart.
  if (job && before.phase == "waiting") return print(fmt::format("job {} was asked to start again\n", name));
  for (const auto deadline = Clock::now() + kTimeToRestart; job && Clock::now() < deadline;) {
    if (job->attempt > before.attempt)
      return print(fmt::format("job {} has started again, as attempt {}\n", name, job->attempt));
    std::this_thread::sleep_for(kRestartCheck);
    job = ask_launcher(socket, StatusRequest::outline, secret).job;
  }
  if (!job) throw LaunchError(1, "job {} has ended, or its launcher no longer answers; see its output", name);
  if (job->phase == "running")
    throw LaunchError(1,
                      "job {} has not stopped its workers. Its launcher may be of an older release, or out of touch "
                      "with its coordinator.",
                      name);
  return print(fmt::format("job {} will start again once its workers have stopped and its nodes are there\n", name));
}

}  // namespace ddp::cli
