#include "apps/ddplaunch/commands/entry_points.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "apps/ddplaunch/commands/past_runs.hpp"
#include "apps/ddplaunch/commands/profile.hpp"
#include "apps/ddplaunch/commands/running_jobs.hpp"
#include "launcher/diagnosis/hang_report.hpp"
#include "launcher/monitor/peer_messages.hpp"
#include "launcher/spec/secret_source.hpp"
#include "launcher/status/status_socket.hpp"
#include "launcher/status/status_text.hpp"

namespace ddp::cli {
namespace {

using namespace launcher;

constexpr Duration kWatchInterval = 2s;
constexpr std::size_t kDefaultWidth = 80;

std::size_t width() {
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kDefaultWidth;
}

/// Nothing if no launcher answers.
std::optional<std::string> snapshot(const std::vector<Launcher>& launchers, const CommandWords& words,
                                    const MaybeSecret& secret) {
  const bool json = words.is_on("json");
  const bool stacks = words.is_on("stacks");
  const bool is_list = launchers.size() > 1 && !json && !stacks;
  const auto request = is_list ? StatusRequest::outline : stacks ? StatusRequest::stacks : StatusRequest::status;
  std::vector<JobView> jobs;
  for (const auto& launcher : launchers) {
    if (auto job = ask_launcher(launcher.socket, request, secret).job) jobs.push_back(std::move(*job));
  }
  if (jobs.empty()) return std::nullopt;
  if (is_list) return job_list_text(jobs, width()) + "\nFor one job's ranks: ddplaunch status JOB, or its PID\n";
  std::vector<std::string> texts;
  texts.reserve(jobs.size());
  for (const auto& job : jobs) {
    texts.push_back(json ? encode_view(job) + '\n'
                         : status_text(job, width()) + (stacks ? '\n' + stacks_text(job) : ""));
  }
  return join(texts, json ? "" : "\n");
}

}  // namespace

int run_status(const CommandWords& words, const std::optional<std::string>& secret_variable) {
  const auto profile_for = profile_duration(words);
  check_folder_flags(words);
  if (lists_runs(words)) return show_past_runs(words, width());
  const auto secret = read_secret(words.get("secret-file"), secret_variable);
  const auto launchers = contains(words.operand, "/") && std::filesystem::is_directory(words.operand)
                             ? std::vector<Launcher>()
                             : find_jobs(words.operand, secret);
  if (launchers.empty() && !words.operand.empty() && std::filesystem::is_directory(words.operand))
    return show_past_runs(words, width());
  if (const auto file = words.get("html"); file && !launchers.empty()) {
    if (launchers.size() > 1)
      throw LaunchError("--html shows one job; name one of those that `ddplaunch status` lists");
    return write_job_page(launchers.front().outline, *file);
  }
  if (profile_for && launchers.size() > 1)
    throw LaunchError("--profile samples one job, and {} run here; name one, as `ddplaunch status` lists them",
                      launchers.size());
  if (profile_for && !launchers.empty()) return print_profile(launchers.front().socket, *profile_for, words, secret);
  auto text = snapshot(launchers, words, secret);
  if (!text && !launchers.empty()) {
    throw LaunchError(1, "the launcher with pid {} did not answer in time. Its job may just have ended; try again.",
                      launcher_pid(launchers.front().socket));
  }
  if (!text) {
    throw LaunchError(1,
                      "no job of yours{} runs on this node. Run this on one of the job's nodes, or name a "
                      "finished job's log folder.",
                      words.operand.empty() ? "" : fmt::format(" matches '{}' and", printable(words.operand)));
  }
  const bool repeats_text = words.is_on("watch") && !words.is_on("json");
  const bool redraws = repeats_text && ::isatty(STDOUT_FILENO) != 0;
  for (; text; text = snapshot(launchers, words, secret)) {
    print(fmt::format("{}{}{}", redraws ? "\x1b[H\x1b[2J" : "", *text, repeats_text ? "\n" : ""));
    if (!words.is_on("watch")) return 0;
    std::this_thread::sleep_for(kWatchInterval);
  }
  std::fputs("ddplaunch: the job has ended, or its launcher no longer answers\n", stderr);
  return 0;
}

}  // namespace ddp::cli
