#include "base/io/connection.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <tuple>

namespace ddp::io {

constexpr std::size_t kReadSize = 64 * 1024;
constexpr std::size_t kCongestedBacklog = 256 * 1024;
constexpr std::size_t kLargestCopy = 128;
constexpr std::size_t kPieceOverhead = 96;

std::shared_ptr<Connection> Connection::open(EventLoop& loop, UniqueFd socket, Handlers handlers) {
  auto connection = std::make_shared<Connection>(loop, std::move(socket), std::move(handlers));
  connection->socket_.when_readable([raw = connection.get()] { raw->read(); });
  return connection;
}

Connection::Connection(EventLoop& loop, UniqueFd socket, Handlers handlers)
    : socket_(loop, std::move(socket)), handlers_(std::move(handlers)) {}

bool Connection::congested() const { return !keeps_reading_ && backlog_ > kCongestedBacklog; }

void Connection::abort() {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  std::ignore = ::connect(fd(), &nowhere, sizeof nowhere);
  broken_ = true;
  unwritable_ = true;
}

void Connection::write(std::string_view bytes) {
  if (unwritable_) return;
  tail_ += bytes;
  backlog_ += bytes.size();
}

void Connection::write(std::shared_ptr<const std::string> bytes) {
  if (unwritable_ || bytes->size() <= kLargestCopy) return write(*bytes);
  if (!tail_.empty()) seal_tail();
  backlog_ += bytes->size();
  seal(std::move(bytes), 0);
}

void Connection::seal(std::shared_ptr<const std::string> bytes, std::size_t copied) {
  sealed_.push_back({std::move(bytes), kPieceOverhead + copied});
  sealed_cost_ += sealed_.back().cost;
}

void Connection::seal_tail() {
  const auto size = tail_.size();
  seal(std::make_shared<const std::string>(std::exchange(tail_, {})), size);
}

bool Connection::send_some(std::string_view bytes) {
  bytes.remove_prefix(sent_of_first_);
  const int more = bytes.size() < backlog_ ? MSG_MORE : 0;
  const ssize_t sent = ::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL | more);
  if (sent < 0) {
    unwritable_ = errno != EAGAIN && errno != EINTR;
    // The error is told only once, so a later read would look like an orderly end. EPIPE follows one that was.
    if (unwritable_ && errno != EPIPE) broken_ = true;
    return false;
  }
  const auto count = static_cast<std::size_t>(sent);
  backlog_ -= count;
  sent_of_first_ = count == bytes.size() ? 0 : sent_of_first_ + count;
  return count == bytes.size();
}

void Connection::flush() {
  for (; !sealed_.empty() && send_some(*sealed_.front().bytes); sealed_.pop_front())
    sealed_cost_ -= sealed_.front().cost;
  if (sealed_.empty() && !tail_.empty()) {
    if (send_some(tail_)) {
      std::string().swap(tail_);
    } else {
      seal_tail();
    }
  }
  // A peer that has closed may have left requests that need no reply, so reading goes on.
  if (unwritable_) {
    sealed_.clear();
    tail_.clear();
    backlog_ = sealed_cost_ = 0;
  }
  const auto held = unread_.size() + sealed_cost_ + tail_.size();
  if (handlers_.on_held && held != reported_held_) handlers_.on_held(held);
  reported_held_ = held;
  if (backlog_ > 0) {
    socket_.when_writable([this] { resume(); });
  } else if (finishing_) {
    finishing_ = false;
    ::shutdown(fd(), SHUT_WR);
  }
}

void Connection::finish() {
  finishing_ = true;
  flush();
}

void Connection::read() {
  std::array<char, kReadSize> buffer;
  const ssize_t received = ::recv(fd(), buffer.data(), buffer.size(), 0);
  if (received < 0 && (errno == EAGAIN || errno == EINTR)) {
    socket_.when_readable([this] { read(); });
  } else if (received > 0) {
    deliver({buffer.data(), static_cast<std::size_t>(received)});
  } else {
    peer_finished_ = true;
    if (received < 0 && errno != EPIPE) broken_ = true;
    resume();
  }
}

void Connection::deliver(std::string_view bytes) {
  const auto self = shared_from_this();
  if (!bytes.empty()) bytes.remove_prefix(handlers_.on_data(bytes));
  unread_ = bytes;
  flush();
  paused_ = !unread_.empty() || congested();
  if (paused_) {
    socket_.when_writable([this] { resume(); });
  } else {
    socket_.when_readable([this] { read(); });
  }
}

void Connection::resume() {
  const auto self = shared_from_this();
  flush();
  if (peer_finished_) {
    if (backlog_ == 0 || keeps_reading_) call_once(handlers_.on_closed);
  } else if (paused_ && !congested()) {
    deliver(std::exchange(unread_, {}));
  }
}

}  // namespace ddp::io
