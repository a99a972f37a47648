#include "apps/ddplaunch/commands/past_runs.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "apps/ddplaunch/commands/entry_points.hpp"
#include "launcher/history/history.hpp"
#include "launcher/history/run_folder.hpp"
#include "launcher/history/run_table.hpp"
#include "launcher/page/page.hpp"

namespace ddp::cli {
namespace {

using namespace launcher;

constexpr std::size_t kPrintSize = std::size_t{64} * 1024;
constexpr std::size_t kPipeWidth = 1000;

int print_history(const std::string& folder, const CommandWords& words) {
  std::string unprinted;
  const auto sink = [&](std::string_view text) {
    unprinted += text;
    if (unprinted.size() < kPrintSize) return;
    print(unprinted);
    unprinted.clear();
  };
  if (words.is_on("json")) {
    write_history_json(files_in(folder), sink);
  } else {
    write_history_text(files_in(folder), words.is_on("stacks"), sink);
  }
  return print(unprinted);
}

int write_page(const std::string& folder, const std::string& file) {
  // First, so that a folder that cannot be read costs nobody the page that they had.
  const auto page = run_page(files_in(folder));
  std::FILE* out = std::fopen(file.c_str(), "we");
  const bool written = out != nullptr && std::fwrite(page.data(), page.size(), 1, out) == 1;
  const bool closed = out != nullptr && std::fclose(out) == 0;
  if (!written || !closed)
    throw LaunchError(1, "--html: cannot write {}: {}; name a file in another place", file, error_text(errno));
  return 0;
}

/// Where the nodes of a job share a --log-dir, it is node rank 0's folder that has all of the run.
std::string latest_run_folder(const std::string& operand) {
  const auto folders = find_run_folders(operand);
  if (folders.size() == 1) return folders.back();
  const auto latest = read_run(files_in(folders.back()));
  if (ever_led(latest) || latest.attempts.items.empty()) return folders.back();
  for (const auto& folder : std::views::reverse(folders)) {
    try {
      const auto run = read_run(files_in(folder));
      if (ever_led(run) && ran_together(run, latest)) return folder;
    } catch (const LaunchError&) {
      continue;  // Nobody has asked for that one.
    }
  }
  return folders.back();
}

/// One bad folder must not hide the night's other runs, so its error is only printed.
class RunList {
 public:
  void add(const std::string& operand, bool whole_log_dir) try {
    const auto folders = whole_log_dir ? find_run_folders(operand) : std::vector{latest_run_folder(operand)};
    std::vector<PastRun> found;
    for (const auto& folder : folders) read(folder, found);
    drop_other_nodes(found);
    std::ranges::stable_sort(found, {}, &PastRun::start);
    std::ranges::move(found, std::back_inserter(runs));
  } catch (const LaunchError& error) {
    complain(error);
  }

  std::vector<PastRun> runs;
  int exit_status = 0;

 private:
  void read(const std::string& folder, std::vector<PastRun>& found) try {
    found.push_back(outline_of(read_run(files_in(folder))));
  } catch (const LaunchError& error) {
    complain(error);
  }

  void complain(const LaunchError& error) {
    std::fprintf(stderr, "ddplaunch: error: %s\n", error.what());
    exit_status = 1;
  }
};

int list_runs(const CommandWords& words, std::size_t width) {
  RunList list;
  list.add(words.operand, words.is_on("all"));
  for (const auto& operand : words.more_operands) list.add(operand, words.is_on("all"));
  if (words.is_on("json")) {
    for (const auto& run : list.runs) print_history(run.folder, words);
  } else if (!list.runs.empty()) {
    print(run_table(list.runs, width));
  }
  return list.exit_status;
}

}  // namespace

bool lists_runs(const CommandWords& words) { return words.is_on("all") || !words.more_operands.empty(); }

void check_folder_flags(const CommandWords& words) {
  if (words.is_on("all") && words.operand.empty())
    throw LaunchError("--all lists the runs in a --log-dir; name one, as in `ddplaunch status --all logs`");
  for (const char* flag : {"html", "stacks"}) {
    if (lists_runs(words) && words.is_on(flag))
      throw LaunchError("--{} shows one run; name only that run's folder, without --all", flag);
  }
  const auto file = words.get("html");
  if (!file) return;
  for (const char* flag : {"json", "stacks", "watch"}) {
    if (words.is_on(flag)) throw LaunchError("--html writes a page, and --{} prints; give only one of them", flag);
  }
  if (std::error_code missing; std::filesystem::is_directory(*file, missing))
    throw LaunchError("--html takes the file to write, but {0} is a folder; try `ddplaunch status {0} --html run.html`",
                      *file);
}

int show_past_runs(const CommandWords& words, std::size_t terminal_width) {
  if (words.is_on("watch")) throw LaunchError("--watch follows a running job; give its id, not a log folder");
  if (words.is_on("profile")) throw LaunchError("--profile samples a running job; give its id, not a log folder");
  if (lists_runs(words)) return list_runs(words, ::isatty(STDOUT_FILENO) != 0 ? terminal_width : kPipeWidth);
  const auto folder = latest_run_folder(words.operand);
  const auto file = words.get("html");
  return file ? write_page(folder, *file) : print_history(folder, words);
}

int write_job_page(const JobView& job, const std::string& file) {
  if (job.log_folder.empty())
    throw LaunchError(1, "job {} has no log folder to make a page from; start it with a --log-dir other than /dev/null",
                      job.job);
  return write_page(job.log_folder, file);
}

}  // namespace ddp::cli
