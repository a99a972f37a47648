#include "launcher/monitor/peer_channel.hpp"

#include "rendezvous/protocol/codec.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kPieceSize = protocol::kMaxMessageSize / 4;  // Escaping can double it.
constexpr std::size_t kLongestNote = std::size_t{64} << 20;

}  // namespace

void PeerChannel::send(To to, const PeerMessage& note, protocol::NodeId node) const {
  const auto text = encode_peer_message(note);
  for (std::size_t start = 0; start < text.size(); start += kPieceSize)
    send_(protocol::Post{to, node, text.substr(start, kPieceSize), static_cast<int>(start / kPieceSize),
                         start + kPieceSize < text.size()});
}

std::optional<PeerMessage> PeerChannel::receive(const protocol::Post& post) {
  Unfinished& note = unfinished_[post.node];
  if (post.piece == 0) note = {};
  if (post.piece != note.pieces) return std::nullopt;
  ++note.pieces;
  if (note.text.size() < kLongestNote) note.text += post.text;
  return post.continues ? std::nullopt : decode_peer_message(unfinished_.extract(post.node).mapped().text);
}

}  // namespace ddp::launcher
