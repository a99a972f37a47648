#include "apps/ddplaunch/commands/running_jobs.hpp"

#include <algorithm>
#include <cstdio>

namespace ddp::cli {

using namespace launcher;

std::vector<Launcher> find_jobs(const std::string& wanted, const MaybeSecret& secret) {
  std::vector<Launcher> found;
  for (const auto& socket : find_launchers()) {
    if (auto answer = ask_launcher(socket, StatusRequest::outline, secret); answer.job) {
      found.push_back({socket, std::move(*answer.job)});
    } else if (answer.secrets_differ) {
      std::fprintf(stderr,
                   "ddplaunch: the launcher with pid %d %s; to see its job, use the DDP_SECRET or --secret-file that "
                   "it was started with\n",
                   launcher_pid(socket), secret ? "has another secret, or none" : "has a secret");
    } else if (std::ranges::count(find_launchers(), socket) != 0) {
      std::fprintf(stderr, "ddplaunch: the launcher with pid %d does not answer; it may be suspended\n",
                   launcher_pid(socket));
    }
  }
  const auto is_exact = [&](const Launcher& each) {
    return each.outline.job == wanted || std::to_string(each.outline.pid) == wanted;
  };
  const bool any_exact = std::ranges::any_of(found, is_exact);
  std::erase_if(
      found, [&](const Launcher& each) { return any_exact ? !is_exact(each) : !each.outline.job.starts_with(wanted); });
  std::ranges::sort(found, {}, [](const Launcher& each) { return -each.outline.uptime; });

  std::set<std::string> stores;
  std::erase_if(found, [&](const Launcher& each) {
    const auto& job = each.outline;
    return (job.world_size > 0 || job.phase == "holding") &&
           !stores.insert(fmt::format("{} {} {}", job.job, job.store_address, job.store_port)).second;
  });
  return found;
}

}  // namespace ddp::cli
