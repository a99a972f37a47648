#include "apps/ddplaunch/commands/profile.hpp"

#include <fstream>

#include "apps/ddplaunch/commands/entry_points.hpp"
#include "launcher/status/profile_report.hpp"
#include "launcher/status/status_socket.hpp"

namespace ddp::cli {

using launcher::LaunchError;

std::optional<Duration> profile_duration(const CommandWords& words) {
  const auto text = words.get("profile");
  if (!text && words.get("speedscope")) throw LaunchError("--speedscope needs --profile, such as --profile 10");
  if (!text) return std::nullopt;
  for (const auto& flag : words.flags) {
    if (flag.first != "profile" && flag.first != "speedscope" && flag.first != "secret-file")
      throw LaunchError("--profile cannot be combined with --{}", flag.first);
  }
  return Setting{*text, "--profile"}.duration();
}

int print_profile(const std::string& socket, Duration duration, const CommandWords& words,
                  const std::optional<transport::Secret>& secret) {
  launcher::Profile profile;
  std::string name;
  const auto end = Clock::now() + duration;
  bool is_running = true;
  do {
    const auto job = ask_launcher(socket, launcher::StatusRequest::profile, secret).job;
    is_running = job && job->phase == "running" && !job->nodes.empty();
    if (!is_running) break;
    name = job->job;
    profile.add(*job);
  } while (Clock::now() < end);
  if (profile.ranks().empty())
    throw LaunchError(
        1, "no rank could be sampled: the workers are not running now, or their launcher is of release 0.1.0");
  const int status = print(profile_text(profile));
  if (!is_running) std::fputs("ddplaunch: the workers stopped before the time was up\n", stderr);
  const auto path = words.get("speedscope");
  if (path && !(std::ofstream(*path) << speedscope_file(profile, name) << std::flush))
    throw LaunchError(1, "--speedscope: cannot write {}: {}", *path, error_text(errno));
  return status;
}

}  // namespace ddp::cli
