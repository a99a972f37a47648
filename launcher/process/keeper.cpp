#include "launcher/process/keeper.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "base/files.hpp"
#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "launcher/process/process_table.hpp"
#include "launcher/process/signals.hpp"
#include "launcher/process/warm_process.hpp"

namespace ddp::launcher {
namespace {

using Type = Packet::Type;

constexpr std::string_view kName = "ddp-keeper";
constexpr Duration kExitTimeout = 1s;
constexpr Duration kForkTimeout = 5s;  // Well within a lease, whose renewals wait meanwhile.
constexpr Duration kPauseAgain = 500ms;
constexpr std::size_t kLargestBatch = 8;  // Its descriptors are all open at once.

/// Everything that can be sent from outside and blocked.
std::set<int> outside_signals() {
  std::set<int> signals;
  for (int signal = 1; signal <= SIGRTMAX; ++signal) {
    if (signal < 32 || signal >= SIGRTMIN) signals.insert(signal);
  }
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGKILL, SIGSTOP}) signals.erase(fault);
  return signals;
}

std::array<int, 3> stdio(const std::vector<UniqueFd>& files) {
  return {files[1].get(), files[2].get(), files[3].get()};
}

/// What runs inside the keeper process. It decides nothing: even the lease's end is the launcher's word.
class KeeperProcess {
 public:
  KeeperProcess(UniqueFd socket, std::vector<UniqueFd>& held)
      : held_(held),
        channel_(
            loop_, std::move(socket),
            {.on_packet = [this](const Packet& order, std::vector<UniqueFd> files) { obey(order, std::move(files)); },
             .on_idle = [this] { tree_.reset(); },
             .on_closed = [this] { loop_.stop(); }}),
        signals_(loop_, outside_signals(), [this](int signal) {
          if (signal == SIGCHLD) {
            reap();
          } else {
            channel_.send({.type = Type::signalled, .value = signal});
          }
        }) {}

  void run() { loop_.run(); }

 private:
  struct Start {
    int worker;
    std::vector<UniqueFd> files;
  };
  struct Batch {
    std::vector<Start> starts;
    bool warm;
  };

  void obey(const Packet& order, std::vector<UniqueFd> files) {
    switch (order.type) {
      case Type::spawn:
      case Type::fork_warm: take_on(order, std::move(files)); break;
      case Type::end_of_batch: start_batch(true); break;
      case Type::spawn_warm: start_warm(std::move(files)); break;
      case Type::stop_rank:
      case Type::notify_rank: signal_rank(order); break;
      case Type::sweep:
        sweep_wanted_ = true;
        reap();
        break;
      case Type::signal_all:
        if (order.value == SIGKILL) begin_killing();
        if (order.value != SIGCONT || !paused_) signal_all(order.value);
        reap();
        break;
      case Type::lease: set_lease(order.until); break;
      case Type::hold: held_ = std::move(files); break;
      default: break;
    }
  }

  void begin_killing() {
    killing_ = true;
    for (const auto& batch : std::exchange(waiting_, {})) {
      for (const auto& each : batch.starts)
        channel_.send({.type = Type::exited, .worker = each.worker, .value = SIGKILL});
    }
  }

  void set_lease(TimePoint until) {
    lease_end_ = until;
    if (Clock::now() >= until) return pause();
    lease_timer_.at(until, [this] { pause(); });
    if (paused_) signal_all(SIGCONT);
    paused_ = false;
    for (auto& batch : std::exchange(waiting_, {})) start(std::move(batch));
  }

  /// Again and again, since a scheduler that resumes the job continues every process.
  void pause() {
    paused_ = true;
    for (const auto& worker : workers_) ::kill(-worker.first, SIGSTOP);  // At once, and with any that are being forked.
    signal_all(SIGSTOP);
    lease_timer_.after(kPauseAgain, [this] { pause(); });
  }

  void take_on(const Packet& order, std::vector<UniqueFd> files) {
    if (files.size() != 4) {
      channel_.send({.type = Type::start_failed, .worker = order.worker, .value = EMFILE});
      return reap();
    }
    batch_.push_back({order.worker, std::move(files)});
    if (order.type == Type::spawn || batch_.size() == kLargestBatch) start_batch(order.type == Type::fork_warm);
  }

  void start_batch(bool warm) {
    if (!batch_.empty()) start({std::exchange(batch_, {}), warm});
  }

  void start(Batch order) {
    if (Clock::now() >= lease_end_) return waiting_.push_back(std::move(order));
    const auto& [batch, warm] = order;
    // A rank that outlived its attempt must not be taken for one of the next.
    if (killing_) workers_.clear();
    killing_ = sweep_wanted_ = false;
    told_to_stop_.clear();
    if (workers_.empty()) ended_sessions_.clear();
    tree_.reset();
    const auto forked = warm ? fork_warm(batch) : std::vector<pid_t>();
    for (std::size_t index = 0; index < batch.size(); ++index) {
      const auto& [worker, files] = batch[index];
      try {
        const pid_t pid = forked.empty() ? spawn(unpack_command(files[0]), stdio(files)) : forked[index];
        workers_[pid] = worker;
        channel_.send({.type = Type::started, .worker = worker, .value = pid});
      } catch (const std::system_error& error) {
        channel_.send({.type = Type::start_failed, .worker = worker, .value = error.code().value()});
      }
    }
    reap();  // Boost.Process resets SIGCHLD's disposition, which discards a pending one.
  }

  void start_warm(std::vector<UniqueFd> files) {
    try {
      if (files.size() != 5) throw std::system_error(EMFILE, std::generic_category());
      warm_.emplace(unpack_command(files[0]), stdio(files), std::move(files[4]));
      channel_.send({.type = Type::warm_started, .value = warm_->pid()});
    } catch (const std::system_error& error) {
      channel_.send({.type = Type::warm_failed, .value = error.code().value()});
    }
    reap();
  }

  /// Gives nothing if the workers must start cold.
  std::vector<pid_t> fork_warm(const std::vector<Start>& batch) {
    if (!warm_) return {};
    try {
      std::vector<WarmProcess::Order> orders;
      orders.reserve(batch.size());
      for (const auto& each : batch) orders.push_back({unpack_command(each.files[0]), stdio(each.files)});
      return warm_->fork_workers(std::move(orders), std::min(Clock::now() + kForkTimeout, lease_end_));
    } catch (const std::system_error& error) {
      channel_.send({.type = Type::warm_failed, .value = error.code().value()});
      drop_warm();
      return {};
    }
  }

  /// With whatever its imports have started.
  void drop_warm() {
    ::kill(-warm_->pid(), SIGKILL);
    warm_.reset();
  }

  /// The warm process outlives attempts, so it is none of their business.
  ProcessTree attempts_processes() const { return ProcessTree::below(::getpid()).without(warm_ ? warm_->pid() : 0); }

  void signal_rank(const Packet& order) {
    const auto rank = std::ranges::find_if(workers_, [&](const auto& entry) { return entry.second == order.worker; });
    if (rank == workers_.end()) return;
    const bool stop = order.type == Type::stop_rank;
    std::vector<pid_t> targets = {rank->first};
    if (may_be_wrapper(rank->first, order.value)) {
      if (!tree_) tree_ = ProcessTree::below(::getpid());
      targets = stop ? tree_->stop_targets(rank->first, order.value) : tree_->notice_targets(rank->first, order.value);
    }
    for (const pid_t pid : targets) {
      ::kill(pid, order.value);
      if (!stop) continue;
      if (!paused_) ::kill(pid, SIGCONT);  // A stopped process would never act on it.
      told_to_stop_.insert(pid);
    }
  }

  void signal_all(int signal) const {
    for (const auto tree = attempts_processes(); const auto& process : tree.processes()) {
      ::kill(process.pid, signal);
      if (signal == SIGTERM && !paused_) ::kill(process.pid, SIGCONT);
    }
    if (signal != SIGKILL) return;
    for (const auto& worker : workers_) ::kill(-worker.first, SIGKILL);  // Works even without /proc.
  }

  /// What a failed or stopped rank has in its own session, such as its data loaders, is expected to end with it.
  void name_leftovers() {
    const auto text = attempts_processes().describe_leftovers(ended_sessions_);
    if (text.empty()) return;
    Packet news{.type = Type::swept};
    const auto clipped = clip_utf8(text, news.text.size() - 1);
    std::ranges::copy(clipped, news.text.begin());
    channel_.send(news);
  }

  void reap() {
    pid_t pid = 0;
    bool reaped_any = false;
    while (true) {
      int status = 0;
      pid = ::waitpid(-1, &status, WNOHANG | WUNTRACED);
      if (pid <= 0) break;
      if (WIFSTOPPED(status)) {
        if (!paused_) channel_.send({.type = Type::paused});
        continue;
      }
      reaped_any = true;
      if (warm_ && pid == warm_->pid()) {
        channel_.send({.type = Type::warm_exited, .value = status});
        drop_warm();
      }
      if (const auto worker = workers_.extract(pid)) {
        if (status != 0 || told_to_stop_.contains(pid)) ended_sessions_.insert(pid);
        channel_.send({.type = Type::exited, .worker = worker.mapped(), .value = status});
      }
    }
    if (pid < 0 || (warm_ && workers_.empty() && attempts_processes().processes().empty())) {
      channel_.send({.type = Type::all_gone});
    } else if (killing_) {
      if (reaped_any) signal_all(SIGKILL);  // For any that were forked between the last look and the kill.
    } else if (sweep_wanted_) {
      std::erase_if(told_to_stop_, [](pid_t told) { return ::kill(told, 0) != 0; });
      if (!told_to_stop_.empty()) return;
      sweep_wanted_ = false;
      name_leftovers();
      signal_all(SIGTERM);
    }
  }

  std::vector<UniqueFd>& held_;
  io::EventLoop loop_;
  io::Timer lease_timer_{loop_};
  TimePoint lease_end_ = kNever;
  bool paused_ = false;
  KeeperChannel channel_;
  SignalWatcher signals_;
  std::map<pid_t, int> workers_;
  std::optional<WarmProcess> warm_;
  std::vector<Start> batch_;
  std::vector<Batch> waiting_;  // For a lease.
  std::set<pid_t> told_to_stop_;
  std::set<pid_t> ended_sessions_;
  std::optional<ProcessTree> tree_;  // One look at /proc serves a whole batch of orders.
  bool sweep_wanted_ = false;
  bool killing_ = false;
};

void rename_self(std::span<char*> argv) {
  ::prctl(PR_SET_NAME, std::string(kName).c_str());
  if (argv.empty()) return;
  const auto room = std::strlen(argv.front());
  for (char* argument : argv) std::memset(argument, 0, std::strlen(argument));
  kName.copy(argv.front(), room);
}

/// Workers get only their three streams, as under torchrun. This needs no close_range.
void close_inherited_descriptors(const std::set<int>& keep) {
  for (const int fd : numbered_entries("/proc/self/fd")) {
    if (fd > STDERR_FILENO && !keep.contains(fd)) ::close(fd);
  }
}

[[noreturn]] void become_keeper(UniqueFd socket, int orphan_note, std::span<char*> argv,
                                const std::string& scratch_folder) {
  block_signals(outside_signals());
  ::setsid();  // Out of reach of a signal to the launcher's process group.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  rename_self(argv);
  close_inherited_descriptors({socket.get(), orphan_note});
  std::vector<UniqueFd> held;
  try {
    KeeperProcess(std::move(socket), held).run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ddplaunch: the keeper failed: %s\n", error.what());
  }
  const auto survivors = kill_descendants(Clock::now() + kKillTimeout);
  // A plain close is a reset if anything is unread, and a reset proves nothing to the peer.
  for (const auto& each : held) ::shutdown(each.get(), SHUT_WR);
  held.clear();
  if (!survivors.processes().empty())
    std::fprintf(stderr, "ddplaunch: could not kill %s\n", survivors.describe().c_str());
  // Whoever reads the launcher's output must not have to wait for a file system that has stalled.
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::close(fd);
  std::error_code ignored;
  std::filesystem::remove_all(scratch_folder, ignored);
  if (std::array<char, PATH_MAX + 1> folder{}; ::pread(orphan_note, folder.data(), PATH_MAX, 0) > 1) {
    std::filesystem::remove_all(folder.data(), ignored);
  }
  ::_exit(0);
}

}  // namespace

Keeper::Keeper(std::span<char*> argv, const std::string& scratch_folder)
    : orphan_note_(::memfd_create("ddp-remove-if-orphaned", MFD_CLOEXEC)) {
  ::signal(SIGCHLD, SIG_DFL);  // An inherited ignore would throw exit statuses away.
  block_signals({SIGCHLD});
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  UniqueFd keepers_end;
  std::tie(socket_, keepers_end) = net::socket_pair(SOCK_SEQPACKET);
  pid_ = ::fork();
  if (pid_ < 0) throw_errno("cannot start the keeper process (raise `ulimit -u`, or the cgroup's pids.max)");
  if (pid_ == 0) {
    socket_.reset();
    become_keeper(std::move(keepers_end), orphan_note_.get(), argv, scratch_folder);
  }
}

void Keeper::remove_if_orphaned(std::string_view folder) {
  // One write, so that the keeper never reads part of a path.
  const auto text = fmt::format("{}{}", folder, '\0');
  if (::pwrite(orphan_note_.get(), text.data(), text.size(), 0) != std::ssize(text))
    std::ignore = ::ftruncate(orphan_note_.get(), 0);
}

Keeper::~Keeper() {
  socket_.reset();
  await_child(pid_, Clock::now() + kExitTimeout);
}

}  // namespace ddp::launcher
