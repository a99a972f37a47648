#include "launcher/process/keeper_channel.hpp"

#include <sys/mman.h>

#include "base/net/socket.hpp"
#include "base/text.hpp"

namespace ddp::launcher {

constexpr Duration kRetryDelay = 5ms;

// Each item is a tag, its text and a NUL, which no argument or variable can hold.
constexpr char kExecutable = 'x';
constexpr char kArgument = 'a';
constexpr char kVariable = 'e';
constexpr char kCpu = 'c';

KeeperChannel::KeeperChannel(io::EventLoop& loop, UniqueFd socket, Handlers handlers)
    : socket_(loop, std::move(socket)), retry_(loop), handlers_(std::move(handlers)) {
  socket_.when_readable([this] { read(); });
}

void KeeperChannel::send(Packet packet, std::vector<UniqueFd> descriptors) {
  outbox_.emplace_back(packet, std::move(descriptors));
  if (outbox_.size() == 1) write();
}

void KeeperChannel::write() {
  for (; !outbox_.empty(); outbox_.pop_front()) {
    const auto& [packet, owned] = outbox_.front();
    std::vector<int> descriptors;
    descriptors.reserve(owned.size());
    for (const auto& descriptor : owned) descriptors.push_back(descriptor.get());
    if (net::send_with_descriptors(socket_.fd(), {reinterpret_cast<const char*>(&packet), sizeof packet},
                                   descriptors) >= 0)
      continue;
    if (errno == EAGAIN) return socket_.when_writable([this] { write(); });
    if (errno == ETOOMANYREFS || errno == ENOBUFS || errno == ENOMEM) {  // No event tells when these pass.
      retry_.after(kRetryDelay, [this] { write(); });
      return;
    }  // Otherwise the other side is gone, which read() reports.
  }
}

void KeeperChannel::read() {
  while (true) {
    Packet packet;
    std::vector<UniqueFd> descriptors;
    const ssize_t size =
        net::receive_with_descriptors(socket_.fd(), {reinterpret_cast<char*>(&packet), sizeof packet}, descriptors);
    if (size == sizeof packet) {
      handlers_.on_packet(packet, std::move(descriptors));
    } else if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
      if (handlers_.on_idle) handlers_.on_idle();
      socket_.when_readable([this] { read(); });
      return;
    } else {
      handlers_.on_closed();
      return;
    }
  }
}

UniqueFd pack_command(const Command& command) {
  std::string bytes = fmt::format("{}{}{}", kExecutable, command.executable, '\0');
  for (const auto& argument : command.arguments) bytes += fmt::format("{}{}{}", kArgument, argument, '\0');
  for (const auto& variable : command.environment) bytes += fmt::format("{}{}{}", kVariable, variable, '\0');
  for (const int cpu : command.cpus) bytes += fmt::format("{}{}{}", kCpu, cpu, '\0');
  UniqueFd file(::memfd_create("ddp-command", MFD_CLOEXEC));
  errno = file ? EFBIG : errno;  // What a short write means.
  if (!file || ::write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) throw_errno();
  return file;
}

Command unpack_command(const UniqueFd& file) {
  std::string bytes(static_cast<std::size_t>(std::max<off_t>(::lseek(file.get(), 0, SEEK_END), 0)), '\0');
  if (::pread(file.get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes)) throw_errno();
  Command command;
  for (const auto& item : split(bytes, '\0')) {
    if (item.starts_with(kExecutable)) command.executable = item.substr(1);
    if (item.starts_with(kArgument)) command.arguments.push_back(item.substr(1));
    if (item.starts_with(kVariable)) command.environment.push_back(item.substr(1));
    if (item.starts_with(kCpu)) command.cpus.push_back(std::stoi(item.substr(1)));
  }
  return command;
}

}  // namespace ddp::launcher
