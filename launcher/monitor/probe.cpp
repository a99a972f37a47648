#include "launcher/monitor/probe.hpp"

#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <ctime>
#include <ranges>
#include <set>
#include <thread>

#include "base/files.hpp"
#include "base/net/tcp_table.hpp"
#include "base/text.hpp"
#include "launcher/monitor/nccl_ras.hpp"
#include "launcher/monitor/python_probe.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kShortestLook = 100ms;  // To measure the use of the CPU over.
constexpr Duration kProfileTime = 500ms;   // As long as the hook's.
constexpr Duration kProfileInterval = 10ms;
constexpr std::size_t kMostProcessesPerRank = 64;
constexpr std::size_t kLongestCommand = 100;

Duration cpu_time(const ProcessInfo& process) {
  clockid_t clock{};
  timespec used{};
  if (::clock_getcpuclockid(process.pid, &clock) == 0) ::clock_gettime(clock, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

/// One process, from the start of a look to its end.
class ProcessSampler {
 public:
  ProcessSampler(ProcessInfo process, Depth depth)
      : process_(std::move(process)), depth_(depth), cpu_at_start_(cpu_time(process_)) {
    // Before the question, whose answer would wake it.
    if (depth != Depth::gauges) call_in_progress_ = split(read_file(path("syscall")), ' ');
    for (const int fd : numbered_entries(path("fd"))) {
      const auto file = path(fmt::format("fd/{}", fd));
      auto link = read_link(file);
      if (link.starts_with("socket:")) {
        sockets_.insert(std::move(link));
      } else if (link.starts_with(fmt::format("/memfd:{} ", kCallPageName))) {
        call_file_ = file;
        call_ = CallPage::read(read_file(file));
      } else if (PythonProbe::is_hook_file(process_, link) && depth != Depth::gauges && !halted()) {
        question_.emplace(process_, file, depth);
      }
    }
    if (depth == Depth::profile) scheduled_at_start_ = scheduled(process_.proc_id);
  }

  /// For a process that has no hook to do it.
  void take_native_sample(double seconds) {
    if (question_) return;
    const auto call = call_file_.empty() ? std::nullopt : CallPage::read(read_file(call_file_));
    const auto now = call ? std::nullopt : reread(process_);
    const auto frame =
        call ? Frame{call->file, static_cast<int>(call->line),
                     fmt::format("{}{}", call->waiting ? "" : "code after ", call->operation)}
             : Frame{"<native>", 0,
                     fmt::format("{}, {}", process_.name, now && now->state == 'R' ? "running" : "not running")};
    native_samples_[{frame, call && call->waiting}] += seconds;
  }

  void finish() {
    if (question_) python_ = question_->await();
    cpu_percent_ = 100 * to_seconds(std::max(cpu_time(process_) - cpu_at_start_, Duration::zero())) /
                   std::max(to_seconds(Clock::now() - start_), 1e-6);
  }

  const std::set<std::string>& sockets() const { return sockets_; }

  /// How likely it is to be the one that does the rank's work. Among equals, that is the ancestor.
  int likelihood() const {
    if (call_ || (python_ && (python_->in_group || !python_->joining.empty()))) return 3;
    if (halted()) return 2;
    if (!python_) return process_.is_shell ? 0 : 1;
    return is_in_subprocess_call() ? 1 : 2;
  }

  /// A helper counts only with real work, or a monitor that wakes now and then would hide every hang.
  void add_to(RankSample& sample) const {
    sample.cpu_percent += cpu_percent_;
    sample.memory += process_.memory;
    sample.moving |= python_ && python_->moving;
    if (depth_ == Depth::gauges) return;
    for (const int thread : numbered_entries(path("task"))) {
      if (question_ && question_->is_hook_thread(thread)) continue;
      const auto [running, queued] = scheduled(thread);
      sample.runnable[thread] = running + queued;
    }
    const auto io = read_file(path("io"));
    // The last also has what is paged in, as while a large library loads.
    for (const char* key : {"rchar:", "wchar:", "read_bytes:"})
      sample.bytes_moved[process_.pid] += parse_integer<std::uint64_t>(value_after(io, key)).value_or(0);
  }

  void describe_as_main(RankSample& sample) const {
    sample.pid = process_.pid;
    sample.name = process_.name;
    sample.state = process_.state;
    sample.python = python_;
    sample.call = call_;
    if (const auto function = read_file(path("wchan")); function != "0") sample.kernel_function = function;
    sample.position = position();
    if (depth_ == Depth::gauges) return;
    if (depth_ == Depth::profile) add_profile_to(sample);
    const auto io = read_file(path(fmt::format("task/{}/io", process_.proc_id)));
    sample.written = parse_integer<std::uint64_t>(value_after(io, "wchar:"));
    sample.awaits_child = is_in_subprocess_call() || is_in_call(SYS_wait4) || is_in_call(SYS_waitid);
    const auto input = read_link(path("fd/0"));
    sample.stdin_is_terminal = input.starts_with("/dev/pts/") || input.starts_with("/dev/tty");
    sample.reads_stdin = is_in_call(SYS_read) && file_of_call() == input;
    const bool in_fcntl_lock = is_in_call(SYS_fcntl) && (argument(2) == F_SETLKW || argument(2) == F_OFD_SETLKW);
    if (is_in_call(SYS_flock) || in_fcntl_lock) sample.locked_file = file_of_call();
  }

  bool descends_from(const std::set<pid_t>& family) const { return family.contains(process_.parent); }
  pid_t pid() const { return process_.pid; }

  ChildSample as_child() const {
    return {command_line(process_.proc_id, kLongestCommand), process_.is_shell,
            python_ ? python_->stack : std::vector<Frame>()};
  }

 private:
  /// How long a thread has run, and how long it has waited for a CPU.
  std::pair<Duration, Duration> scheduled(int thread) const {
    auto times = split(read_file(path(fmt::format("task/{}/schedstat", thread))), ' ');
    times.resize(2);
    return {std::chrono::nanoseconds(parse_integer<std::int64_t>(times[0]).value_or(0)),
            std::chrono::nanoseconds(parse_integer<std::int64_t>(times[1]).value_or(0))};
  }

  void add_profile_to(RankSample& sample) const {
    if (python_) sample.stacks = python_->profile;
    // Native code has kept the GIL throughout.
    if (python_ && sample.stacks.empty()) sample.stacks = {{python_->stack, to_seconds(kProfileTime)}};
    for (const auto& [place, seconds] : native_samples_)
      sample.stacks.push_back({{place.first}, seconds, place.second});
    const auto [running, queued] = scheduled(process_.proc_id);
    const double seconds = to_seconds(Clock::now() - start_);
    sample.cpu = {std::max(to_seconds(running - scheduled_at_start_.first), 0.0) / seconds,
                  std::max(to_seconds(queued - scheduled_at_start_.second), 0.0) / seconds,
                  value_after(read_file(path("status")), "Cpus_allowed_list:")};
  }

  bool is_in_subprocess_call() const {
    // communicate() waits within `selectors`.
    const auto is_subprocess = [](const Frame& frame) { return frame.file.ends_with("/subprocess.py"); };
    return python_ && std::ranges::any_of(python_->stack | std::views::take(2), is_subprocess);
  }

  bool is_in_call(long number) const {
    return call_in_progress_.size() > 2 && parse_integer<long>(call_in_progress_[0]) == number;
  }
  long argument(std::size_t index) const { return std::strtol(call_in_progress_[index].c_str(), nullptr, 16); }
  std::string file_of_call() const { return read_link(path(fmt::format("fd/{}", argument(1)))); }

  std::string position() const {
    // A process that is stopped and continued by turns, to throttle it, still gets on.
    if (halted()) return std::to_string(cpu_at_start_.count());
    std::string text = call_ ? fmt::format("{} {:d} ", call_->calls, call_->waiting) : "";
    if (python_) {
      for (const auto& frame : python_->stack) text += fmt::format("{}:{} ", frame.function, frame.line);
      return text + python_->collectives;
    }
    if (question_ || process_.is_shell || (call_ && call_->waiting)) return text;
    // A blocked thread's line ends with its stack pointer and program counter.
    const auto& call = call_in_progress_;
    return call.size() > 2 ? fmt::format("{}{}{}", text, call[call.size() - 2], call.back()) : text;
  }

  bool halted() const { return process_.state == 'T' || process_.state == 't'; }
  std::string path(std::string_view name) const { return fmt::format("/proc/{}/{}", process_.proc_id, name); }

  ProcessInfo process_;
  Depth depth_;
  std::vector<std::string> call_in_progress_;  // The system call's number, and then its arguments.
  TimePoint start_ = Clock::now();
  Duration cpu_at_start_;
  double cpu_percent_ = 0;
  std::set<std::string> sockets_;
  std::pair<Duration, Duration> scheduled_at_start_;
  std::map<std::pair<Frame, bool>, double> native_samples_;  // By place, and by whether it waits there.
  std::string call_file_;
  std::optional<PostedCall> call_;
  std::optional<PythonProbe> question_;
  std::optional<PythonAnswer> python_;
};

using SocketsByLink = std::map<std::string, net::TcpSocket>;

SocketsByLink store_and_ras_sockets(const ProbeOrder& order) {
  SocketsByLink found;
  for (const auto& socket : net::tcp_sockets()) {
    if (socket.listening ? socket.local.port() == order.ras_port
                         : socket.established && socket.remote.port() == order.store_port) {
      found.emplace(socket.link, socket);
    }
  }
  return found;
}

void take_native_samples(std::vector<std::vector<ProcessSampler>>& ranks) {
  const auto end = Clock::now() + kProfileTime;
  for (auto last = Clock::now(); last < end;) {
    std::this_thread::sleep_for(kProfileInterval);
    const auto now = Clock::now();
    for (ProcessSampler& subject : std::views::join(ranks)) subject.take_native_sample(to_seconds(now - last));
    last = now;
  }
}

}  // namespace

ProbeResult probe(const ProbeOrder& order) {
  const auto tree = ProcessTree::below(order.keeper);
  std::vector<std::vector<ProcessSampler>> ranks;
  bool has_sockets = false;
  for (const int pid : order.ranks) {
    auto& subjects = ranks.emplace_back();
    for (auto& process : tree.family_of(pid)) {
      if (process.state != 'Z' && subjects.size() < kMostProcessesPerRank)
        has_sockets |= !subjects.emplace_back(std::move(process), order.depth).sockets().empty();
    }
  }
  // The kernel takes milliseconds to list the machine's sockets, which is most of what a look costs.
  const bool needs_sockets = has_sockets && order.depth != Depth::gauges;
  const auto sockets = needs_sockets ? store_and_ras_sockets(order) : SocketsByLink();
  if (order.depth == Depth::profile) {
    take_native_samples(ranks);
  } else {
    std::this_thread::sleep_for(kShortestLook);
  }

  ProbeResult result;
  std::optional<net::Address> ras;  // Only if it is the job's own: another job's may have the port.
  for (auto& subjects : ranks) {
    RankSample& sample = result.ranks.emplace_back();
    for (ProcessSampler& subject : subjects) {
      subject.finish();
      subject.add_to(sample);
      for (const auto& link : subject.sockets()) {
        const auto socket = sockets.find(link);
        if (socket == sockets.end()) continue;
        if (socket->second.listening) {
          ras = socket->second.local;
        } else {
          sample.store_sockets.push_back(socket->second.local.text());
        }
      }
    }
    if (subjects.empty()) continue;
    const auto main = std::ranges::max_element(subjects, {}, &ProcessSampler::likelihood);
    main->describe_as_main(sample);
    std::set<pid_t> family = {main->pid()};
    for (const ProcessSampler& subject : subjects) {
      if (order.depth == Depth::gauges || !subject.descends_from(family)) continue;
      family.insert(subject.pid());
      sample.children.push_back(subject.as_child());
    }
  }
  if (ras) result.ras = ask_nccl_ras(*ras);
  return result;
}

}  // namespace ddp::launcher
