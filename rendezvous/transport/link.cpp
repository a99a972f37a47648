#include "rendezvous/transport/link.hpp"

namespace ddp::transport {
namespace {

constexpr std::size_t kMostQueuedPosts = std::size_t{128} << 20;
constexpr std::size_t kMostQueuedEssentials = std::size_t{4} << 20;

void notify_closed(Link::Handlers& handlers) {
  const auto taken = std::exchange(handlers, {});
  if (taken.on_closed) taken.on_closed();
}

}  // namespace

Link::Link(io::EventLoop& loop, UniqueFd socket, Handlers handlers, std::size_t size_limit)
    : handlers_(std::make_shared<Handlers>(std::move(handlers))),
      connection_(io::Connection::open(loop, std::move(socket),
                                       {.on_data =
                                            [this](std::string_view bytes) {
                                              on_data(bytes);
                                              return bytes.size();
                                            },
                                        .on_closed = [this] { notify_closed(*handlers_); }})),
      size_limit_(size_limit) {
  connection_->keep_reading();
}

Link::~Link() {
  if (connection_->backlog() > 0) connection_->abort();
}

protocol::LinkEnd Link::end() const {
  return connection_->is_broken() ? protocol::LinkEnd::broken : protocol::LinkEnd::closed;
}

void Link::send(const protocol::Message& message) {
  const bool is_post = std::holds_alternative<protocol::Post>(message);
  if (is_post && connection_->backlog() > kMostQueuedPosts) return;
  const auto frame = protocol::encode_frame(message);
  if (connection_->backlog() == 0) queued_essentials_ = 0;
  if (!is_post) queued_essentials_ += frame.size();
  if (queued_essentials_ > kMostQueuedEssentials) connection_->abort();
  connection_->write(frame);
  connection_->flush();
}

void Link::on_data(std::string_view bytes) {
  if (!handlers_->on_message) return;
  received_ += bytes;
  for (const std::weak_ptr alive = handlers_; !alive.expired() && handlers_->on_message;) {
    std::optional<protocol::Message> message;
    try {
      message = protocol::take_frame(received_, size_limit_);
    } catch (const protocol::BadMessage&) {
      connection_->abort();
      notify_closed(*handlers_);
      return;
    }
    if (!message) return;
    const auto on_message = handlers_->on_message;  // A copy, since it may replace itself.
    on_message(*message);
  }
}

}  // namespace ddp::transport
