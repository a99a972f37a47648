#include "launcher/process/process_table.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/process/spawn.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kMostNamed = 5;
constexpr std::size_t kLongestCommand = 72;
constexpr Duration kKillRound = 50ms;

bool runs_a_shell(pid_t proc_id) {
  constexpr std::array<std::string_view, 11> kShells = {"sh",  "bash", "dash", "ash",  "busybox", "zsh",
                                                        "ksh", "mksh", "csh",  "tcsh", "fish"};
  const auto path = read_link(fmt::format("/proc/{}/exe", proc_id));
  return std::ranges::count(kShells, base_name(path)) != 0;
}

pid_t own_proc_id() { return parse_integer<pid_t>(read_link("/proc/self")).value_or(0); }

/// Every process's id by its parent's, as /proc numbers them.
std::multimap<pid_t, pid_t> children_by_parent() {
  std::multimap<pid_t, pid_t> children;
  for (const int id : numbered_entries("/proc")) {
    // "pid (name) state parent ...", where the name may hold anything.
    const auto stat = read_file(fmt::format("/proc/{}/stat", id));
    const auto name_end = stat.rfind(')');
    if (name_end != std::string::npos && name_end + 4 < stat.size())
      children.emplace(std::strtol(&stat[name_end + 4], nullptr, 10), id);
  }
  return children;
}

/// The caller's place in the lists of ids that a process has in nested PID namespaces.
std::size_t namespace_level() {
  return static_cast<std::size_t>(std::ranges::count(value_after(read_file("/proc/self/status"), "NSpid:"), '\t'));
}

std::optional<ProcessInfo> read_process(pid_t proc_id, pid_t parent, std::size_t level) {
  const auto status = read_file(fmt::format("/proc/{}/status", proc_id));
  const auto id = [&](std::string_view key) {
    const auto ids = split(value_after(status, key), '\t');
    return level < ids.size() ? parse_integer<pid_t>(ids[level]) : std::nullopt;
  };
  const auto number = [&](std::string_view key, int base) {
    return std::strtoull(value_after(status, key).c_str(), nullptr, base);
  };
  const auto state = value_after(status, "State:");
  if (state.empty()) return std::nullopt;
  return ProcessInfo{.pid = id("NSpid:").value_or(proc_id),
                     .proc_id = proc_id,
                     .parent = parent,
                     .session = id("NSsid:").value_or(-1),
                     .state = state.front(),
                     .name = value_after(status, "Name:"),
                     .is_shell = runs_a_shell(proc_id),
                     .caught_signals = number("SigCgt:", 16),
                     .ignored_signals = number("SigIgn:", 16),
                     .memory = 1024 * number("VmRSS:", 10),
                     .sleeps = number("voluntary_ctxt_switches:", 10)};
}

}  // namespace

ProcessTree ProcessTree::below(pid_t root) {
  const auto children = children_by_parent();
  const auto level = namespace_level();
  struct Step {
    pid_t proc_id;
    pid_t pid;
    bool inside;
  };
  std::vector<Step> steps = {{own_proc_id(), ::getpid(), root == ::getpid()}};
  std::vector<ProcessInfo> found;
  if (steps.front().proc_id == 0) return ProcessTree({});
  for (std::size_t next = 0; next < steps.size() && next <= children.size(); ++next) {
    const Step step = steps[next];
    for (auto [child, end] = children.equal_range(step.proc_id); child != end; ++child) {
      const auto process = read_process(child->second, step.pid, level);
      if (!process) continue;
      steps.push_back({child->second, process->pid, step.inside || process->pid == root});
      if (step.inside) found.push_back(*process);
    }
  }
  return ProcessTree(std::move(found));
}

std::vector<ProcessInfo> ProcessTree::family_of(pid_t pid) const {
  std::vector<ProcessInfo> family;
  std::set<pid_t> members;
  for (const auto& process : processes_) {
    if (process.pid != pid && !members.contains(process.parent)) continue;
    members.insert(process.pid);
    family.push_back(process);
  }
  return family;
}

ProcessTree ProcessTree::without(pid_t pid) const {
  const auto family = family_of(pid);
  auto others = processes_;
  std::erase_if(others, [&](const auto& each) { return std::ranges::count(family, each.pid, &ProcessInfo::pid) != 0; });
  return ProcessTree(std::move(others));
}

std::vector<const ProcessInfo*> ProcessTree::through_wrappers(pid_t rank, int signal) const {
  std::vector<const ProcessInfo*> chosen;
  for (const auto& process : processes_) {
    const auto parent = std::ranges::find(chosen, process.parent, &ProcessInfo::pid);
    if (parent != chosen.end() && (*parent)->is_shell) {
      // A shell starts its background commands with SIGQUIT ignored. That tells nothing if the whole job
      // inherited as much, which shows in the shell's SIGINT, since bash always ignores SIGQUIT itself.
      const bool background =
          process.ignores(SIGQUIT) && !(*parent)->ignores(SIGINT) && (!process.is_shell || process.ignores(SIGINT));
      if (!background || !(*parent)->catches(signal)) chosen.push_back(&process);
    } else if (process.pid == rank || (parent != chosen.end() && (*parent)->ignores(signal))) {
      chosen.push_back(&process);
    }
  }
  return chosen;
}

std::vector<pid_t> ProcessTree::stop_targets(pid_t rank, int signal) const {
  std::vector<pid_t> targets;
  const auto candidates = through_wrappers(rank, signal);
  const auto saves = [&](const ProcessInfo* process) { return !process->is_shell && process->catches(signal); };
  const bool one_saves = std::ranges::any_of(candidates, saves);
  for (const auto* process : candidates) {
    if (!one_saves || process->is_shell || saves(process)) targets.push_back(process->pid);
  }
  return targets.empty() ? std::vector{rank} : targets;
}

std::vector<pid_t> ProcessTree::notice_targets(pid_t rank, int signal) const {
  const auto candidates = through_wrappers(rank, signal);
  // Shells come second: one with an EXIT trap seems to handle every signal, but dies of it.
  for (const bool shells : {false, true}) {
    std::vector<pid_t> targets;
    for (const auto* process : candidates) {
      if (process->is_shell == shells && process->catches(signal)) targets.push_back(process->pid);
    }
    if (!targets.empty()) return targets;
  }
  return {rank};
}

std::string ProcessTree::describe() const {
  std::vector<std::string> names;
  names.reserve(processes_.size());
  for (const auto& process : processes_) {
    names.push_back(fmt::format("{} (pid {}{}", process.name, process.pid,
                                process.state == 'D' ? ", in uninterruptible sleep)" : ")"));
  }
  return list_some(names, kMostNamed);
}

std::string ProcessTree::describe_leftovers(const std::set<pid_t>& but_sessions) const {
  // These serve a rank and end by themselves, a moment after it.
  constexpr std::array<std::string_view, 4> kRanksHelpers = {"torch_shm_manager", "multiprocessing.resource_tracker",
                                                             "multiprocessing.forkserver", "_inductor/compile_worker"};
  std::vector<std::string> names;
  for (const auto& process : processes_) {
    if (but_sessions.contains(process.session)) continue;
    const auto command = command_line(process.proc_id, std::string::npos);
    if (command.empty() || std::ranges::any_of(kRanksHelpers, [&](auto name) { return contains(command, name); }))
      continue;
    names.push_back(fmt::format("`{}` (pid {})", trim(clip_utf8(command, kLongestCommand)), process.pid));
  }
  return list_some(names, kMostNamed);
}

std::string command_line(pid_t proc_id, std::size_t longest) {
  auto command = read_file(fmt::format("/proc/{}/cmdline", proc_id));
  std::ranges::replace_if(command, [](char letter) { return letter == '\0' || letter == '\n'; }, ' ');
  if (command.starts_with('/')) command.erase(0, command.rfind('/', command.find(' ')) + 1);
  return std::string(trim(clip_utf8(command, longest)));
}

std::string describe_sender(pid_t pid, uid_t user) {
  const auto by = user == ::getuid() ? "" : fmt::format(", user id {}", user);
  if (pid == 0) return fmt::format("a process outside this container{}", by);
  const auto command = own_proc_id() == ::getpid() ? command_line(pid, kLongestCommand) : "";
  if (command.empty()) return fmt::format("pid {}{}, which has ended or is hidden", pid, by);
  const bool is_ours = !ProcessTree::below(::getpid()).family_of(pid).empty();
  return fmt::format("`{}` (pid {}{}), {} the job", command, pid, by, is_ours ? "a process of" : "outside");
}

std::vector<ProcessInfo> threads_of(const ProcessInfo& process) {
  const auto level = namespace_level();
  std::vector<ProcessInfo> threads;
  for (const int id : numbered_entries(fmt::format("/proc/{}/task", process.proc_id))) {
    if (auto thread = read_process(id, process.parent, level)) threads.push_back(std::move(*thread));
  }
  return threads;
}

std::optional<ProcessInfo> reread(const ProcessInfo& process) {
  return read_process(process.proc_id, process.parent, namespace_level());
}

bool may_be_wrapper(pid_t child, int signal) {
  if (own_proc_id() != ::getpid()) return true;
  const auto process = read_process(child, 0, 0);
  return process && (process->is_shell || process->ignores(signal));
}

ProcessTree kill_descendants(TimePoint deadline) {
  while (true) {
    const pid_t reaped = ::waitpid(-1, nullptr, WNOHANG);
    if (reaped > 0) continue;
    if (reaped < 0) return ProcessTree({});  // A subreaper without children has no descendants.

    auto left = ProcessTree::below(::getpid()).processes();
    std::erase_if(left, [own = ::getsid(0)](const ProcessInfo& process) { return process.session == own; });
    for (const auto& process : left) ::kill(process.pid, SIGKILL);
    if (left.empty() || Clock::now() >= deadline) return ProcessTree(std::move(left));
    await_child(-1, std::min(deadline, Clock::now() + kKillRound));
  }
}

}  // namespace ddp::launcher
