#include "launcher/monitor/peer_channel.hpp"

#include "rendezvous/protocol/codec.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kPieceSize = membership::kMaxMessageSize / 4;  // Escaping can double it.
constexpr std::size_t kLongestNote = std::size_t{64} << 20;

}  // namespace

void Mailbox::send(To to, const Note& note, membership::NodeId node) const {
  const auto text = encode_note(note);
  for (std::size_t start = 0; start < text.size(); start += kPieceSize)
    send_(membership::Post{to, node, text.substr(start, kPieceSize), static_cast<int>(start / kPieceSize),
                           start + kPieceSize < text.size()});
}

std::optional<Note> Mailbox::receive(const membership::Post& post) {
  Unfinished& note = unfinished_[post.node];
  if (post.piece == 0) note = {};
  if (post.piece != note.pieces) return std::nullopt;
  ++note.pieces;
  if (note.text.size() < kLongestNote) note.text += post.text;
  return post.continues ? std::nullopt : decode_note(unfinished_.extract(post.node).mapped().text);
}

}  // namespace ddp::launcher
