// An input that starts like a frame is taken as it is. In any other each line gets a good header, so that its JSON is
// reached. What passes the codec then goes to a coordinator and to a member, which must bear any values in any order.

#include "base/text.hpp"
#include "rendezvous/protocol/codec.hpp"
#include "rendezvous/protocol/coordinator/pool.hpp"
#include "rendezvous/store/wire_format.hpp"
#include "target.hpp"

namespace ddp::fuzz {
namespace {

using namespace protocol;

std::string framed(std::string_view input) {
  if (input.starts_with(kFrameMagic.front())) return std::string(input);
  std::string frames;
  for (const auto& line : split(input, '\n')) {
    frames += fmt::format("{}{}{}", kFrameMagic, store::encode(static_cast<std::uint32_t>(line.size())), line);
  }
  return frames;
}

std::optional<Message> take_unless_bad(std::string& buffer) {
  try {
    return take_frame(buffer);
  } catch (const BadMessage&) {
    return std::nullopt;
  }
}

}  // namespace

void agent_messages(std::string_view input) {
  TimePoint now;
  CoordinatorPool pool({}, now);
  NodeId link = 0;
  Member member({.rules = {.max_nodes = 2}}, "head", now);
  auto buffer = framed(input);
  while (const auto message = take_unless_bad(buffer)) {
    const auto frame = encode_frame(*message);
    auto rest = frame;
    const auto again = take_frame(rest);
    expect(again && rest.empty(), "an encoded message is one whole frame");
    expect(encode_frame(*again) == frame, "a message arrives as it was sent");

    now += std::chrono::milliseconds(500);
    if (std::holds_alternative<Join>(*message)) link += 2;
    pool.receive(link, "job", *message, now);
    pool.advance(now);
    if (member.is_ready()) member.join({}, now);
    member.receive(*message, now);
  }
}

}  // namespace ddp::fuzz
