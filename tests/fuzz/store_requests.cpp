// The input is pieces with '|' between them. A piece's first byte picks one of four clients, and the rest arrives
// from that client; with no rest, the client leaves. Only the last client has yet to greet, or to turn out old.

#include <array>

#include "base/text.hpp"
#include "rendezvous/store/state.hpp"
#include "target.hpp"

namespace ddp::fuzz {
namespace {

using namespace store;

constexpr ClientId kClients = 4;
constexpr std::size_t kMemoryLimit = 4096;  // So that short inputs reach it.

struct Parsed {
  std::vector<Request> requests;
  bool refused = false;
};

Parsed parse(RequestParser& parser, std::string_view bytes, std::size_t piece_size) {
  Parsed parsed;
  try {
    for (std::size_t start = 0; start < bytes.size(); start += piece_size) {
      auto piece = bytes.substr(start, piece_size);
      while (auto request = parser.next(piece)) parsed.requests.push_back(std::move(*request));
      expect(piece.empty(), "the parser takes all bytes");
    }
  } catch (const ProtocolError&) {
    parsed.refused = true;
  }
  return parsed;
}

void check_splits(const std::string& stream) {
  RequestParser parser;
  const auto whole = parse(parser, stream, stream.size());
  const bool old = !stream.starts_with(encode(Opcode::validate) + encode(kMagic));
  for (const std::size_t piece_size : {std::size_t{1}, 2 + stream.size() % 31}) {
    parser = {};
    const auto split = parse(parser, stream, piece_size);
    const auto [left, right] = std::ranges::mismatch(whole.requests, split.requests, [](auto& one, auto& other) {
      return one.opcode == other.opcode && one.strings == other.strings && one.number == other.number;
    });
    // Only the split tells PyTorch 1.13's DELETE_KEY from 2.1's APPEND.
    if (old && right != split.requests.end() && right->opcode == Opcode::delete_key) continue;
    expect(left == whole.requests.end() && right == split.requests.end(), "any split gives the same requests");
    expect(whole.refused == split.refused, "any split is refused alike");
  }
}

/// A store whose clients are slow readers: each pins the last value that it was sent.
class Session : private Replies {
 public:
  explicit Session(MemoryBudget& budget) : budget_(budget), state_(*this, budget) {}

  void receive(ClientId id, std::string bytes) {
    auto& client = clients_.at(id);
    if (client.stream.empty() && id != kClients - 1) bytes.insert(0, encode(Opcode::validate) + encode(kMagic));
    client.stream += bytes;
    const auto parsed = parse(client.parser, bytes, bytes.size());
    const auto is_served = [&](const Request& request) { return serve(id, request); };
    if (!std::ranges::all_of(parsed.requests, is_served) || parsed.refused) drop(id);
  }

  void drop(ClientId id) {
    check_splits(clients_.at(id).stream);
    state_.forget(id);
    clients_.at(id) = {};
  }

  void remove_everything() {
    for (ClientId id = 0; id < kClients; ++id) drop(id);
    clients_[0].stream = "connected";
    for (const auto& key : written_) {
      state_.apply(0, {Opcode::delete_key, {key}});
      state_.apply(0, {Opcode::queue_pop, {key}});
    }
    clients_[0] = {};
  }

 private:
  struct Client {
    RequestParser parser;
    std::string stream;  // Empty while not connected.
    SharedValue pinned;
  };

  bool serve(ClientId id, const Request& request) {
    const auto before = std::pair(state_.changes(), budget_.used());
    try {
      state_.apply(id, request);
    } catch (const ProtocolError&) {
      expect(before == std::pair(state_.changes(), budget_.used()), "a refused request changes nothing");
      return false;
    }
    expect(budget_.used() <= budget_.limit(), "the store stays within its limit");
    if (state_.changes() != before.first) written_.push_back(request.strings.at(0));
    if (state_.is_waiting(id)) expect(state_.awaited_key(id).size() <= kMaxKeySize, "a wait has a key");
    return true;
  }

  void send(ClientId id, std::string_view /*bytes*/) override {
    expect(!clients_.at(id).stream.empty(), "a client that has left gets no reply");
  }
  void send(ClientId id, SharedValue bytes) override { clients_.at(id).pinned = std::move(bytes); }

  MemoryBudget& budget_;
  State state_;
  std::array<Client, kClients> clients_;
  std::vector<std::string> written_;
};

}  // namespace

void store_requests(std::string_view input) {
  MemoryBudget budget(kMemoryLimit);
  Session session(budget);
  for (const auto& piece : split(input, '|')) {
    if (piece.empty()) continue;
    const ClientId id = static_cast<unsigned char>(piece.front()) % kClients;
    if (piece.size() == 1) {
      session.drop(id);
    } else {
      session.receive(id, piece.substr(1));
    }
  }
  session.remove_everything();
  expect(budget.used() == 0, "an emptied store counts nothing");
}

}  // namespace ddp::fuzz
