#include "launcher/scheduler/host_exchange.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/thread.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kFirstComplaint = 3s;
constexpr Duration kFirstPause = 5ms;
constexpr Duration kLongestPause = 1s;
constexpr Duration kListingTimeout = 30s;
constexpr Duration kRemovalTimeout = 2s;
constexpr std::string_view kOtherWay =
    "If the nodes do not share $HOME, name the first of them in --master-addr. To run each task alone, add "
    "--standalone.";

struct Listing {
  std::vector<std::string> host_of_task;  // Empty for a task that has not come.
  std::error_code error;
};

/// The file is made anew each time, since the launcher before this one may just have removed the folder.
Listing enter_and_list(const std::string& folder, const std::string& own_file, int task_count) {
  namespace fs = std::filesystem;
  Listing listing{std::vector<std::string>(static_cast<std::size_t>(task_count))};
  fs::create_directories(folder, listing.error);
  if (!listing.error && !std::ofstream(own_file)) listing.error.assign(errno, std::generic_category());
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const auto name = entry->path().filename().string();
    const auto task = parse_integer<std::size_t>(name.substr(0, name.find('@')));
    if (task && *task < listing.host_of_task.size()) listing.host_of_task[*task] = name.substr(name.find('@') + 1);
  }
  return listing;
}

}  // namespace

HostExchange::HostExchange(const Step& step, const Environment& environment)
    : task_count_(step.task_count), starter_(step.starter) {
  const auto home = environment.non_empty("HOME");
  if (!home) throw LaunchError(1, "{} does not name the job's nodes, and HOME is not set. {}", starter_, kOtherWay);
  folder_ = fmt::format("{}/.cache/ddplaunch/steps/{:016x}", *home, stable_hash(step.name));
  own_file_ = fmt::format("{}/{}@{}", folder_, step.task, net::host_name());
}

HostExchange::~HostExchange() {
  try {
    run_within(kRemovalTimeout, [folder = folder_, file = own_file_] {
      std::error_code ignored;
      return std::filesystem::remove(file, ignored) && std::filesystem::remove(folder, ignored);
    });
  } catch (const ThreadError&) {
    return;  // An empty file is left.
  }
}

std::vector<std::string> HostExchange::await_hosts(Duration timeout,
                                                   const std::function<void(const Notice&)>& tell) const {
  const auto start = Clock::now();
  auto complain_after = kFirstComplaint;
  for (auto pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    const auto listing = run_within(kListingTimeout, [folder = folder_, file = own_file_, count = task_count_] {
      return enter_and_list(folder, file, count);
    });
    if (!listing || (listing->error && listing->error != std::errc::no_such_file_or_directory)) {
      throw LaunchError(1, "{}'s tasks find each other in {}, which {}. {}", starter_, folder_,
                        listing ? "cannot be written: " + listing->error.message() : "does not answer", kOtherWay);
    }
    const auto missing = std::ranges::count(listing->host_of_task, std::string());
    if (missing == 0) return listing->host_of_task;

    const auto waited = Clock::now() - start;
    const auto absent = fmt::format("{} of {}'s {} tasks to appear in {}", missing, starter_, task_count_, folder_);
    if (waited >= timeout) throw LaunchError(1, "waited {} for {}. {}", format_duration(timeout), absent, kOtherWay);
    if (waited >= complain_after) {
      tell(Notice::waiting("waiting for {}. {}", absent, kOtherWay));
      complain_after *= 2;
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace ddp::launcher
