#include "launcher/monitor/probe.hpp"

#include <algorithm>
#include <ctime>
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
constexpr std::size_t kMostProcessesPerRank = 64;

Duration cpu_time(const ProcessInfo& process) {
  clockid_t clock{};
  timespec used{};
  if (::clock_getcpuclockid(process.pid, &clock) == 0) ::clock_gettime(clock, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

/// One process, from the start of a look to its end.
class ProcessSampler {
 public:
  ProcessSampler(ProcessInfo process, Depth depth) : process_(std::move(process)), cpu_at_start_(cpu_time(process_)) {
    for (const int fd : numbered_entries(path("fd"))) {
      const auto file = path(fmt::format("fd/{}", fd));
      auto link = read_link(file);
      if (link.starts_with("socket:")) {
        sockets_.insert(std::move(link));
      } else if (link.starts_with(fmt::format("/memfd:{} ", kCallPageName))) {
        call_ = CallPage::read(read_file(file));
      } else if (PythonProbe::is_hook_file(process_, link) && depth != Depth::gauges && !halted()) {
        question_.emplace(process_, file, depth == Depth::full);
      }
    }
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
    const bool awaits_child = !python_->stack.empty() && python_->stack.front().file.ends_with("/subprocess.py");
    return awaits_child ? 1 : 2;
  }

  /// A helper counts only with real work, or a monitor that wakes now and then would hide every hang.
  void add_to(RankSample& sample) const {
    sample.cpu_percent += cpu_percent_;
    sample.memory += process_.memory;
    sample.moving |= python_ && python_->moving;
    const auto io = read_file(path(fmt::format("task/{}/io", process_.proc_id)));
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
  }

 private:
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
    const auto call = split(read_file(path("syscall")), ' ');
    return call.size() > 2 ? fmt::format("{}{}{}", text, call[call.size() - 2], call.back()) : text;
  }

  bool halted() const { return process_.state == 'T' || process_.state == 't'; }
  std::string path(std::string_view name) const { return fmt::format("/proc/{}/{}", process_.proc_id, name); }

  ProcessInfo process_;
  TimePoint start_ = Clock::now();
  Duration cpu_at_start_;
  double cpu_percent_ = 0;
  std::set<std::string> sockets_;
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
  std::this_thread::sleep_for(kShortestLook);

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
    if (!subjects.empty())
      std::ranges::max_element(subjects, {}, &ProcessSampler::likelihood)->describe_as_main(sample);
  }
  if (ras) result.ras = ask_nccl_ras(*ras);
  return result;
}

}  // namespace ddp::launcher
