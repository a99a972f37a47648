#include "launcher/ssh/relay.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <system_error>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/output/terminal.hpp"
#include "launcher/process/own_process.hpp"
#include "launcher/process/signals.hpp"
#include "launcher/process/spawn.hpp"
#include "launcher/spec/launch_error.hpp"
#include "launcher/ssh/address_probe.hpp"
#include "launcher/ssh/ssh.hpp"

namespace ddp::launcher::ssh {
namespace {

using Type = Frame::Type;

constexpr Duration kTimeToFirstPing = 60s;
/// The keeper shares the launcher's streams, so their end shows that nothing is left. It gives up after 5 s.
constexpr Duration kTimeToCleanUp = 10s;
constexpr Duration kTimeToKill = 2s;

int signal_in(const Frame& frame) { return static_cast<int>(frame.number(0, SIGSYS)); }

std::set<int> relayed_signals() { return {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD}; }

/// The head's streams move off 0 and 1, where a stray line would garble them.
UniqueFd take_stream(int fd) {
  UniqueFd taken(::fcntl(fd, F_DUPFD_CLOEXEC, 3));
  const UniqueFd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  ::dup2(nothing.get(), fd);
  return taken;
}

/// In the child of a fork, of which nothing else runs on.
[[noreturn]] void become_launcher(const Launch& launch, const Request& request, std::array<int, 3> stdio,
                                  int final_message_fd, pid_t relay) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != relay) ::_exit(1);
  for (int target = 0; target < 3; ++target) ::dup2(stdio[static_cast<std::size_t>(target)], target);
  for (const int fd : numbered_entries("/proc/self/fd")) {
    if (fd > STDERR_FILENO && fd != final_message_fd) ::close(fd);
  }
  // Until the launcher watches signals, those that stop it should do so, and the others should wait.
  sigset_t waiting;
  ::sigemptyset(&waiting);
  ::sigaddset(&waiting, SIGUSR1);
  ::sigaddset(&waiting, SIGUSR2);
  ::sigprocmask(SIG_SETMASK, &waiting, nullptr);
  try {
    ::_exit(launch(request, final_message_fd));
  } catch (const std::exception& error) {
    hand_over(FinalMessage::refusal(error.what(), request.hosts[request.index]), final_message_fd);
    ::_exit(LaunchError::exit_status(error));
  }
}

class Relay {
 public:
  Relay(const Environment& login, std::string_view version)
      : login_(login),
        to_head_(loop_, take_stream(STDOUT_FILENO), [this] { pace_output(); }),
        from_head_(
            loop_, take_stream(STDIN_FILENO),
            {.on_bytes = [this](std::string_view bytes) { on_bytes(bytes); }, .on_end = [this] { lose_head(); }}),
        signals_(loop_, relayed_signals(), [this](int signal) { on_signal(signal); }) {
    to_head_.write(fmt::format("{}{}\n", kGreeting, version));
    await_head();
  }

  void run(const Launch& launch) {
    loop_.run();
    if (!request_ || head_is_lost_) return;
    try {
      start(launch);  // Outside the loop's callbacks, which the child must not return to.
    } catch (const std::system_error& error) {
      end({1, FinalMessage::refusal(fmt::format("cannot start the launcher: {}", error.code().message()), name())});
    }
    handle_frames();
    loop_.run();
  }

 private:
  const std::string& name() const { return request_->hosts[request_->index]; }
  void send(const Frame& frame) {
    if (!head_is_lost_) to_head_.write(encode(frame));
  }

  /// Once there is a job, only the end of the connection stops it. Sending makes TCP find out if the head is gone.
  void await_head() {
    silence_.after(silence_limit_, [this] {
      if (launcher_ == 0) return lose_head();
      if (!to_head_.has_backlog()) send({Type::pong});
      await_head();
    });
  }

  void on_bytes(std::string_view bytes) {
    unread_ += bytes;
    await_head();
    handle_frames();
  }

  /// What follows the request waits until the launcher is there.
  void handle_frames() {
    std::string_view rest = unread_;
    try {
      while (!head_is_lost_ && (!request_ || launcher_ != 0 || ended_)) {
        const auto frame = take_frame(rest);
        if (!frame) break;
        obey(*frame);
      }
    } catch (const std::runtime_error& error) {
      std::fprintf(stderr, "ddplaunch: %s\n", error.what());
      lose_head();
    }
    unread_.erase(0, unread_.size() - rest.size());
  }

  void obey(const Frame& frame) {
    switch (frame.type) {
      case Type::ping:
        silence_limit_ = std::chrono::milliseconds(frame.number(0, kMostMilliseconds));
        await_head();
        if (!to_head_.has_backlog()) send({Type::pong});
        break;
      case Type::listen: listen(frame); break;
      case Type::probe: probe(frame); break;
      case Type::start:
        if (request_) break;
        request_ = read_request(frame);
        loop_.stop();
        break;
      case Type::forward: signal_launcher(signal_in(frame)); break;
      case Type::stop: stop_launcher(signal_in(frame)); break;
      case Type::kill: kill_launcher(signal_in(frame)); break;
      case Type::wind_up: wind_up(); break;
      case Type::input: take_input(frame.text(0)); break;
      case Type::resize:
        window_.ws_row = static_cast<unsigned short>(frame.number(0, UINT16_MAX));
        window_.ws_col = static_cast<unsigned short>(frame.number(1, UINT16_MAX));
        for (const io::PipeReader& stream : streams_) ::ioctl(stream.fd(), TIOCSWINSZ, &window_);
        signal_launcher(SIGWINCH);
        break;
      default: break;
    }
  }

  void listen(const Frame& frame) {
    const auto port = static_cast<std::uint16_t>(frame.number(2, UINT16_MAX));
    try {
      token_server_.emplace(loop_, port, frame.text(1));
    } catch (const std::system_error& error) {
      const auto why = fmt::format("cannot listen on port {}: {}; choose another", port, error.code().message());
      return end({1, FinalMessage::refusal(why, frame.text(0))});
    }
    Frame offer{Type::offer, addresses_to_offer(net::interface_addresses(), login_.get("SSH_CONNECTION").value_or(""))};
    offer.fields.insert(offer.fields.begin(), std::to_string(token_server_->port()));
    send(offer);
  }

  void probe(const Frame& frame) {
    const auto port = static_cast<std::uint16_t>(frame.number(3, UINT16_MAX));
    const auto done = [this, port, own = frame.text(0), first = frame.text(1)](const AddressProbe::Result& result) {
      if (!result.address.empty()) return send({Type::reached, {result.address}});
      end({1, FinalMessage::refusal(fmt::format(
                  "{} cannot reach {}, the first host, on port {} at {}\n"
                  "  Try: open the ports between the hosts, or name an address of the first in --master-addr.",
                  own, first, port, result.failures))});
    };
    probe_.emplace(loop_, std::vector(frame.fields.begin() + 4, frame.fields.end()), port, frame.text(2), done);
  }

  StreamEnds open_stream(bool as_terminal) const {
    auto ends = as_terminal ? open_pseudo_terminal() : open_pipe();
    ::ioctl(ends.ours.get(), TIOCSWINSZ, &window_);
    return ends;
  }

  void start(const Launch& launch) {
    token_server_.reset();  // The launcher takes its port.
    probe_.reset();
    final_message_.reset(::memfd_create("ddp-final-message", MFD_CLOEXEC));
    if (!final_message_) throw_errno();
    auto [reading, writing] = open_pipe();
    auto err = open_stream(request_->err_is_terminal);
    auto out = request_->streams_are_one ? StreamEnds{} : open_stream(request_->out_is_terminal);
    const pid_t relay = ::getpid();
    const pid_t child = ::fork();
    if (child < 0) throw_errno();
    if (child == 0) {
      become_launcher(launch, *request_, {reading.get(), (out.workers ? out : err).workers.get(), err.workers.get()},
                      final_message_.get(), relay);
    }
    launcher_ = child;
    if (request_->gets_input) input_.emplace(loop_, std::move(writing), [this] { send({Type::input_taken}); });
    carry(std::move(err.ours), Type::err);
    if (out.ours) carry(std::move(out.ours), Type::out);
  }

  void carry(UniqueFd stream, Type type) {
    const auto on_bytes = [this, type](std::string_view bytes) {
      send({type, {std::string(bytes)}});
      pace_output();
    };
    streams_.emplace_back(loop_, std::move(stream), io::PipeReader::Handlers{on_bytes, [this] { end_if_all_gone(); }});
  }

  void pace_output() {
    for (io::PipeReader& stream : streams_) stream.set_paused(to_head_.has_backlog() && !head_is_lost_);
  }

  void take_input(const std::string& bytes) {
    if (bytes.empty()) input_.reset();
    if (!input_) return;
    input_->write(bytes);
    if (!input_->has_backlog()) send({Type::input_taken});
  }

  void on_signal(int signal) {
    if (signal != SIGCHLD) {
      if (signal == SIGUSR1 || signal == SIGUSR2) return signal_launcher(signal);
      if (!launcher_lives()) loop_.stop();
      return stop_launcher(signal);
    }
    if (int status = 0; launcher_lives() && ::waitpid(launcher_, &status, WNOHANG) == launcher_) {
      status_ = decode_wait_status(status);
      deadline_.after(kTimeToCleanUp, [this] {
        for (io::PipeReader& stream : streams_) stream.catch_up();
        end(launchers_ending());
      });
      end_if_all_gone();
    }
  }

  bool launcher_lives() const { return launcher_ != 0 && !status_; }
  std::optional<FinalMessage> final_message() const {
    return decode_final_message(read_file(fmt::format("/proc/self/fd/{}", final_message_.get())));
  }

  void signal_launcher(int signal) const {
    if (launcher_lives()) ::kill(launcher_, signal);
  }

  void stop_launcher(int signal) {
    if (!launcher_lives() || stop_signal_) return;
    stop_signal_ = signal;
    signal_launcher(signal);
    deadline_.after(request_->time_to_stop, [this] { signal_launcher(SIGKILL); });
  }

  /// The signal alone may not do, since two that arrive together count as one.
  void kill_launcher(int signal) {
    if (!launcher_lives()) return;
    signal_launcher(signal);
    deadline_.after(kTimeToKill, [this] { signal_launcher(SIGKILL); });
  }

  /// A launcher that has said its last is only passing output on, which a signal would cut short.
  void wind_up() {
    if (!final_message()) stop_launcher(SIGTERM);
  }

  void lose_head() {
    head_is_lost_ = true;
    if (launcher_ == 0 || ended_) return loop_.stop();
    pace_output();
    stop_launcher(SIGTERM);
  }

  void end_if_all_gone() {
    if (status_ && std::ranges::none_of(streams_, &io::PipeReader::is_open)) end(launchers_ending());
  }

  Ending launchers_ending() const {
    if (const auto words = final_message(); words && status_->signal == 0) return {status_->code, *words};
    if (status_->success()) return {};
    if (stop_signal_) return stopped_by(*stop_signal_);
    const auto text = fmt::format("job failed: the launcher on {} (pid {}) {}", name(), launcher_, status_->describe());
    return {1, {.text = text, .is_cause = true}};
  }

  /// The head hangs up once it has this, and so all that came before.
  void end(const Ending& ending) {
    if (ended_) return;
    ended_ = true;
    send({Type::end, {std::to_string(ending.status), encode(ending.final_message)}});
    if (head_is_lost_) loop_.stop();
  }

  const Environment& login_;
  io::EventLoop loop_;
  io::PipeWriter to_head_;
  io::PipeReader from_head_;
  SignalWatcher signals_;
  io::Timer silence_{loop_};
  io::Timer deadline_{loop_};
  Duration silence_limit_ = kTimeToFirstPing;
  std::string unread_;
  bool head_is_lost_ = false;
  bool ended_ = false;

  std::optional<TokenServer> token_server_;
  std::optional<AddressProbe> probe_;
  std::optional<Request> request_;
  winsize window_{};

  pid_t launcher_ = 0;
  UniqueFd final_message_;
  std::optional<io::PipeWriter> input_;
  std::list<io::PipeReader> streams_;
  std::optional<int> stop_signal_;
  std::optional<ExitStatus> status_;
};

}  // namespace

int run_relay(const Environment& login, std::string_view version, const Launch& launch) {
  prepare_process();
  // What sshd happens to ignore says nothing of the user's wishes: the head passes on only what it does not ignore.
  for (const int signal : relayed_signals()) ::signal(signal, SIG_DFL);
  block_signals(relayed_signals());
  Relay(login, version).run(launch);
  return 0;
}

}  // namespace ddp::launcher::ssh
