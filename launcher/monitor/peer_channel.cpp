#include "launcher/monitor/peer_channel.hpp"

#include "rendezvous/protocol/codec.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kPieceSize = protocol::kMaxMessageSize / 4;  // Escaping can double it.
constexpr std::size_t kLongestMessage = std::size_t{64} << 20;

}  // namespace

void PeerChannel::send(To to, const PeerMessage& message, protocol::NodeId node) const {
  const auto text = encode_peer_message(message);
  for (std::size_t start = 0; start < text.size(); start += kPieceSize)
    send_(protocol::Post{to, node, text.substr(start, kPieceSize), static_cast<int>(start / kPieceSize),
                         start + kPieceSize < text.size()});
}

std::optional<PeerMessage> PeerChannel::receive(const protocol::Post& post) {
  Unfinished& message = unfinished_[post.node];
  if (post.piece == 0) message = {};
  if (post.piece != message.pieces) return std::nullopt;
  ++message.pieces;
  if (message.text.size() < kLongestMessage) message.text += post.text;
  return post.continues ? std::nullopt : decode_peer_message(unfinished_.extract(post.node).mapped().text);
}

}  // namespace ddp::launcher
