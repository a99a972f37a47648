#include "launcher/ssh/ssh_link.hpp"

#include <csignal>

#include "launcher/output/terminal.hpp"

namespace ddp::launcher::ssh {
namespace {

constexpr std::size_t kMostNoise = std::size_t{16} * 1024;
constexpr Duration kTimeToDie = 1s;

void keep_end(std::string& text) { text.erase(0, text.size() - std::min(text.size(), kMostNoise)); }

}  // namespace

SshLink::SshLink(io::EventLoop& loop, Command ssh, std::string destination, std::string program, Handlers handlers)
    : destination_(std::move(destination)), program_(std::move(program)), handlers_(std::move(handlers)) {
  auto [reading, writing] = open_pipe();
  auto out = open_pipe();
  auto err = open_pipe();
  in_.emplace(loop, std::move(writing));
  out_.emplace(loop, std::move(out.ours),
               io::PipeReader::Handlers{[this](std::string_view bytes) { on_bytes(bytes); }});
  err_.emplace(loop, std::move(err.ours), io::PipeReader::Handlers{[this](std::string_view bytes) {
                 said_ += bytes;
                 keep_end(said_);
               }});
  in_->write(contains(program_, "\n") ? "\n" : program_ + '\n');
  ssh.arguments = ssh_arguments(destination_);
  pid_ = spawn(ssh, {reading.get(), out.workers.get(), err.workers.get()});
}

SshLink::~SshLink() {
  kill();
  await_exit(Clock::now() + kTimeToDie);
}

void SshLink::send(const Frame& frame) {
  if (in_ && greeted_) in_->write(encode(frame));
}

void SshLink::on_bytes(std::string_view bytes) {
  if (!in_) return;
  unread_ += bytes;
  if (!greeted_) find_greeting();
  std::string_view rest = unread_;
  try {
    while (greeted_ && in_) {
      const auto frame = take_frame(rest);
      if (!frame) break;
      handlers_.on_frame(*frame);
    }
  } catch (const std::runtime_error& error) {
    lose(explain_lost_connection(destination_,
                                 fmt::format("{}; does a start-up file there print later on?", error.what())));
  }
  unread_.erase(0, unread_.size() - rest.size());
}

void SshLink::find_greeting() {
  const auto start = unread_.find(kGreeting);
  const auto end = unread_.find('\n', start);
  if (end == std::string::npos) return keep_end(unread_);
  greeted_ = true;
  err_->catch_up();
  const auto noise = fmt::format("{}\n{}", std::exchange(said_, {}), unread_.substr(0, start));
  const auto version = unread_.substr(start + kGreeting.size(), end - start - kGreeting.size());
  unread_.erase(0, end + 1);
  handlers_.on_greeting(version, noise);
}

/// The streams' end would not do as a sign: a ControlPersist master keeps them open.
void SshLink::check_exit() {
  const auto status = pid_ != 0 ? await_child(pid_, TimePoint()) : std::nullopt;
  if (!status) return;
  pid_ = 0;
  out_->catch_up();
  err_->catch_up();
  lose(greeted_ ? explain_lost_connection(destination_, "ssh " + status->describe(), said_)
                : explain_failed_login(destination_, *status, fmt::format("{}\n{}", unread_, said_), program_));
}

void SshLink::lose(Ending why) {
  if (!in_) return;
  kill();
  handlers_.on_lost(std::move(why));
}

void SshLink::hang_up() {
  in_.reset();
  out_->set_paused(false);
}

void SshLink::kill() {
  hang_up();
  if (pid_ != 0) ::kill(-pid_, SIGKILL);  // With its ProxyCommand.
}

void SshLink::await_exit(TimePoint deadline) {
  if (pid_ != 0 && await_child(pid_, deadline)) pid_ = 0;
}

}  // namespace ddp::launcher::ssh
