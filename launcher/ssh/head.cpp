#include "launcher/ssh/head.hpp"

#include <poll.h>
#include <sys/ioctl.h>

#include <csignal>
#include <deque>
#include <filesystem>
#include <thread>

#include "base/files.hpp"
#include "base/io/background.hpp"
#include "base/net/socket.hpp"
#include "base/overloaded.hpp"
#include "launcher/agent/agent.hpp"
#include "launcher/events/reporter.hpp"
#include "launcher/process/own_process.hpp"
#include "launcher/process/signals.hpp"
#include "launcher/spec/launch_error.hpp"
#include "launcher/ssh/ssh_link.hpp"

namespace ddp::launcher::ssh {
namespace {

using Type = Frame::Type;

constexpr Duration kTimeToLogOut = 2s;
constexpr std::size_t kInputChunk = std::size_t{64} * 1024;

/// As PATH has it where that is this program, since the links on the way may lead elsewhere on other machines.
std::string own_path(const Environment& environment) {
  const auto real = read_link("/proc/self/exe");
  const auto found = find_on_path("ddplaunch", environment).value_or("");
  std::error_code ignored;
  return found.starts_with('/') && std::filesystem::equivalent(found, real, ignored) ? found : real;
}

/// Blocks, since stdin's mode is shared with other programs. Empty at its end. SIGTTIN must be blocked.
std::string read_input() {
  std::string bytes(kInputChunk, '\0');
  while (true) {
    const ssize_t size = ::read(STDIN_FILENO, bytes.data(), bytes.size());
    if (size >= 0) return bytes.substr(0, static_cast<std::size_t>(size));
    if (errno == EAGAIN) {
      net::wait_until_ready(STDIN_FILENO, POLLIN, kNever);
    } else if (errno == EIO && ::tcgetpgrp(STDIN_FILENO) > 0) {
      std::this_thread::sleep_for(1s);  // We are in the background, and no event tells of an `fg`.
    } else if (errno != EINTR) {
      return {};
    }
  }
}

class Head {
 public:
  Head(const JobSpec& spec, const JobController::Settings& settings, Command ssh, std::string program)
      : spec_(spec),
        names_(settings.request.hosts),
        input_host_(settings.input_host),
        ssh_(std::move(ssh)),
        program_(std::move(program)),
        outputs_(loop_, [this](const std::string& text) { reporter_.warn("{}", text); }),
        reporter_(loop_, outputs_, spec),
        controller_(settings, Clock::now()),
        hosts_(names_.size()),
        signals_(loop_, watched_signals(spec), [this](int signal) { on_signal(signal); }) {
    outputs_.set_on_room([this] { pace_all(); });
  }

  int run() {
    for (const auto& notice : spec_.notices) reporter_.report(notice);
    pump_soon();
    loop_.run();
    const auto deadline = Clock::now() + kTimeToLogOut;
    for (Host& host : hosts_) {
      if (host.link) host.link->await_exit(deadline);
    }
    return ending_->status;
  }

 private:
  struct Host {
    std::optional<SshLink> link;
    std::map<Stream, LineMux::SourceId> sources;  // While it is connected.
    std::string plan;                             // A dry run's, kept so that all are printed in order.
    bool paused = false;
  };

  void pump_soon() {
    timer_.at(TimePoint(), [this] { pump(); });
  }

  void pump() {
    const auto now = Clock::now();
    for (std::size_t index = 0; index < hosts_.size(); ++index) {
      if (hosts_[index].paused) controller_.excuse_silence(index, now);
    }
    controller_.advance(now);
    for (auto actions = controller_.take_actions(); !actions.empty(); actions = controller_.take_actions()) {
      for (const auto& action : actions) perform(action);
    }
    timer_.at(controller_.next_deadline(), [this] { pump(); });
  }

  void perform(const JobController::Action& action) {
    std::visit(Overloaded{
                   [&](const JobController::Connect& order) { connect(order.host); },
                   [&](const JobController::Send& order) {
                     if (auto& link = hosts_[order.host].link) link->send(order.frame);
                   },
                   [&](const JobController::Disconnect& order) { disconnect(hosts_[order.host], order.in_good_order); },
                   [&](const JobController::Started&) { ask_for_input(); },
                   [&](const Notice& notice) { reporter_.report(notice); },
                   [&](const Ending& ending) { finish(ending); },
               },
               action);
  }

  void connect(std::size_t index) {
    SshLink::Handlers handlers{
        .on_greeting = [this, index](auto version, auto noise) { on_greeting(index, version, noise); },
        .on_frame = [this, index](const Frame& frame) { on_frame(index, frame); },
        .on_lost =
            [this, index](Ending why) {
              controller_.lost(index, std::move(why), Clock::now());
              pump_soon();
            }};
    Host& host = hosts_[index];
    try {
      host.link.emplace(loop_, ssh_, names_[index], program_, std::move(handlers));
      for (const Stream stream : {Stream::out, Stream::err}) host.sources[stream] = outputs_.console(stream).open("");
    } catch (const std::system_error& error) {
      const auto why = fmt::format("cannot run {} for {}: {}", ssh_.executable, names_[index], error.code().message());
      controller_.lost(index, {1, FinalMessage::refusal(why)}, Clock::now());
    }
    check_exits();  // Starting a process discards a pending SIGCHLD.
  }

  void disconnect(Host& host, bool in_good_order) {
    if (!host.link) return;
    host.link->hang_up();
    if (!in_good_order) host.link->kill();
    host.paused = false;
    for (const auto& [stream, source] : std::exchange(host.sources, {})) outputs_.console(stream).close(source);
  }

  void on_greeting(std::size_t index, std::string_view version, std::string_view noise) {
    for (const auto& line : split(noise, '\n')) {
      // Once is enough for the banner that all hosts have.
      if (!trim(line).empty() && noise_.insert(line).second)
        reporter_.report(Notice::info("{}: {}", names_[index], trim(line)));
    }
    controller_.greeted(index, version, Clock::now());
    send_window_size(hosts_[index]);
    pump_soon();
  }

  void on_frame(std::size_t index, const Frame& frame) {
    controller_.receive(index, frame, Clock::now());
    Host& host = hosts_[index];
    if (frame.type == Type::out && spec_.dry_run) {
      host.plan += frame.text(0);
    } else if (frame.type == Type::out || frame.type == Type::err) {
      const Stream stream = frame.type == Type::out ? Stream::out : Stream::err;
      outputs_.console(stream).write(host.sources.at(stream), frame.text(0));
      pace(index);
    } else if (frame.type == Type::input_taken) {
      ask_for_input();
    } else if (frame.type != Type::pong) {
      pump_soon();
    }
  }

  /// A host is not read while the console has no room for it, so its workers wait and nothing is lost.
  void pace(std::size_t index) {
    Host& host = hosts_[index];
    if (host.paused) controller_.excuse_silence(index, Clock::now());
    host.paused = !stopping_ && std::ranges::any_of(host.sources, [this](const auto& entry) {
      return !outputs_.console(entry.first).has_room_for(entry.second);
    });
    if (host.link) host.link->set_paused(host.paused);
  }

  void pace_all() {
    for (std::size_t index = 0; index < hosts_.size(); ++index) {
      if (hosts_[index].paused) pace(index);
    }
  }

  void ask_for_input() {
    if (!input_host_ || input_.awaited()) return;
    input_.run(read_input, std::chrono::years(10), [this](const std::optional<std::string>& bytes) {
      hosts_[*input_host_].link->send({Type::input, {bytes.value_or("")}});
    });
  }

  static void send_window_size(Host& host) {
    winsize size{};
    if (host.link && (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 || ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0))
      host.link->send({Type::resize, {std::to_string(size.ws_row), std::to_string(size.ws_col)}});
  }

  void check_exits() {
    for (Host& host : hosts_) {
      if (host.link) host.link->check_exit();
    }
  }

  void on_signal(int signal) {
    if (signal == SIGCHLD) {
      check_exits();
    } else if (spec_.stop_signals.contains(signal)) {
      stop(signal);
    } else if (signal == SIGTSTP) {
      reporter_.warn("Ctrl-Z has no effect, since the job runs on other hosts");
    } else if (signal == SIGWINCH) {
      for (Host& host : hosts_) send_window_size(host);
    } else {
      controller_.forward(signal);
    }
    pump_soon();
  }

  /// From now on a stuck console holds nothing up.
  void stop(int signal) {
    if (ending_) {
      return reporter_.when_concluded(
          [this] { cut_short_.after(flush_timeout::kWhenStopped, [this] { loop_.stop(); }); });
    }
    stopping_ = true;
    for (BoundedWriter* writer : outputs_.writers()) writer->allow_dropping(static_cast<int>(hosts_.size()));
    pace_all();
    controller_.stop(signal, Clock::now());
  }

  void finish(const Ending& ending) {
    ending_ = ending;
    for (std::size_t index = 0; index < hosts_.size(); ++index) {
      const auto& plan = hosts_[index].plan;
      if (!plan.empty()) outputs_.console(Stream::out).say(fmt::format("\n# On {}:\n{}", names_[index], plan));
    }
    if (!ending.final_message.text.empty()) reporter_.conclude(ending.final_message);
    const auto timeout = stopping_            ? flush_timeout::kWhenStopped
                         : ending.status == 0 ? flush_timeout::kOnSuccess
                                              : flush_timeout::on_failure(spec_);
    reporter_.when_concluded([this, timeout] { outputs_.flush(timeout, [this] { loop_.stop(); }); });
  }

  const JobSpec& spec_;
  std::vector<std::string> names_;
  std::optional<std::size_t> input_host_;
  Command ssh_;
  std::string program_;
  io::EventLoop loop_;
  Outputs outputs_;
  Reporter reporter_;
  JobController controller_;
  std::deque<Host> hosts_;
  SignalWatcher signals_;
  io::Timer timer_{loop_};
  io::Timer cut_short_{loop_};
  io::Background input_{loop_};
  std::set<std::string> noise_;
  bool stopping_ = false;
  std::optional<Ending> ending_;
};

}  // namespace

int run_head(const JobSpec& spec, JobController::Settings settings, const Environment& environment) {
  const auto path = find_on_path("ssh", environment);
  if (!path) throw LaunchError(kExitNotFound, "ssh is not on PATH; install OpenSSH's client");
  Command ssh{.executable = *path, .environment = environment.entries()};

  prepare_process();
  raise_descriptor_limit();
  ::signal(SIGCHLD, SIG_DFL);  // An inherited ignore would throw ssh's status away.
  block_signals(watched_signals(spec));
  block_signals({SIGTTIN});
  Request& request = settings.request;
  request.out_is_terminal = ::isatty(STDOUT_FILENO) == 1;
  request.err_is_terminal = ::isatty(STDERR_FILENO) == 1;
  request.streams_are_one = same_destination(STDOUT_FILENO, STDERR_FILENO) && !spec.dry_run;
  return Head(spec, settings, std::move(ssh), own_path(environment)).run();
}

}  // namespace ddp::launcher::ssh
