#include "collectives/shm/messages.hpp"

namespace ddp::detail::shm {
namespace {

/// One end of a message on its way through a channel. In the ring, the sender's call comes before the payload.
class Message {
 public:
  Message(const Endpoint& self, const Request& request)
      : self_(self),
        request_(request),
        sending_(request.signature.kind == Kind::send),
        peer_(self.in_block(request.signature.peer)),
        channel_(sending_ ? self.segment.channel(self.rank, peer_) : self.segment.channel(peer_, self.rank)),
        number_(1 + (sending_ ? channel_.state.messages_sent : channel_.state.messages_received.load())),
        post_(channel_.state.posts[number_ % channel_.state.posts.size()]) {}

  int peer() const { return request_.signature.peer; }
  bool finished() const { return moved_ == total(); }
  bool can_finish() const { return uses_post() || available() >= total(); }
  bool can_move() const { return !finished() && (uses_post() || available() > 0); }

  /// Only if it can move. A receiver has then seen the post of any message that came before the ring's first.
  void move() {
    if (uses_post()) {
      move_by_post();
    } else {
      move_by_ring();
    }
    if (finished() && sending_) channel_.state.messages_sent = number_;
    if (finished() && !sending_) channel_.state.messages_received.store(number_);
    self_.segment.area(peer_).traffic.ring();
  }

 private:
  std::size_t total() const { return sizeof(CallRecord) + request_.bytes(); }

  bool uses_post() const {
    if (moved_ > 0) return false;
    if (!sending_) return post_.step.load() == number_;
    if (request_.bytes() > post_.small_payload.size()) return false;
    ChannelState& state = channel_.state;
    const auto is_free = [&] { return number_ <= state.known_received + state.posts.size(); };
    if (!is_free()) state.known_received = state.messages_received.load();
    return is_free();
  }

  void move_by_post() {
    if (sending_) {
      post_.call = CallRecord(request_);
      post_.signature = request_.signature;
      copy_bytes(post_.small_payload.data(), request_.input, request_.bytes());
      post_.step.store(number_);
    } else {
      if (!same_message(post_.signature, request_.signature)) refuse(post_.call);
      copy_bytes(request_.output, post_.small_payload.data(), request_.bytes());
    }
    moved_ = total();
  }

  /// Moves a quarter of the ring at most, so that the two ends copy at the same time.
  void move_by_ring() {
    if (moved_ == 0) call_.emplace(request_);
    auto& own_count = sending_ ? channel_.state.written : channel_.state.read;
    std::uint64_t position = own_count.load(std::memory_order_relaxed);
    for (auto budget = std::min(available(), channel_.ring.size() / 4); budget > 0 && !finished();) {
      const std::size_t bytes = copy_some(position % channel_.ring.size(), budget);
      position += bytes;
      budget -= bytes;
    }
    own_count.store(position);
  }

  std::size_t available() const {
    const std::uint64_t filled = channel_.state.written.load() - channel_.state.read.load();
    return sending_ ? channel_.ring.size() - filled : filled;
  }

  [[noreturn]] void refuse(const CallRecord& sent) const {
    const auto& rank_table = self_.context.rank_table;
    throw Failure::mismatch(rank_table, peer(), sent, rank_table.rank, CallRecord(request_));
  }

  /// Stops at the end of the ring, of the call and of the payload.
  std::size_t copy_some(std::size_t ring_offset, std::size_t limit) {
    const bool in_call = moved_ < sizeof(CallRecord);
    const std::size_t end = sizeof(CallRecord) + (in_call ? 0 : request_.bytes());
    const std::size_t bytes = std::min({limit, channel_.ring.size() - ring_offset, end - moved_});
    auto* call = reinterpret_cast<std::byte*>(&*call_);
    if (sending_) {
      copy_bytes(&channel_.ring[ring_offset], in_call ? call + moved_ : request_.input + (moved_ - sizeof(CallRecord)),
                 bytes);
    } else {
      copy_bytes(in_call ? call + moved_ : request_.output + (moved_ - sizeof(CallRecord)), &channel_.ring[ring_offset],
                 bytes);
    }
    moved_ += bytes;
    if (moved_ == sizeof(CallRecord) && !same_message(call_->signature, request_.signature)) refuse(*call_);
    return bytes;
  }

  const Endpoint& self_;
  const Request& request_;
  bool sending_;
  std::size_t peer_;
  Channel channel_;
  std::uint64_t number_;
  Post& post_;
  /// At the receiving end, the sender's call overwrites it.
  std::optional<CallRecord> call_;
  std::size_t moved_ = 0;
};

}  // namespace

void transfer(const Endpoint& self, const Request* send, const Request* recv) {
  std::array<std::optional<Message>, 2> messages;
  if (send != nullptr) messages[0].emplace(self, *send);
  if (recv != nullptr) messages[1].emplace(self, *recv);
  const auto unfinished = [](const auto& message) { return message && !message->finished(); };
  const auto movable = [](const auto& message) { return message && message->can_move(); };
  const auto awaited = [&] {
    std::vector<int> peers;
    for (const auto& message : messages) {
      if (unfinished(message) && !movable(message)) peers.push_back(message->peer());
    }
    peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
    return peers;
  };
  while (unfinished(messages[0]) || unfinished(messages[1])) {
    self.wait(
        recv != nullptr ? *recv : *send, self.segment.area(self.rank).traffic,
        [&] { return movable(messages[0]) || movable(messages[1]); }, awaited);
    for (auto& message : messages) {
      if (movable(message)) message->move();
    }
  }
}

bool try_transfer(const Endpoint& self, const Request& request) {
  Message message(self, request);
  if (!message.can_finish()) return false;
  while (!message.finished()) message.move();
  return true;
}

}  // namespace ddp::detail::shm
