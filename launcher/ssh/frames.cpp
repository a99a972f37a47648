#include "launcher/ssh/frames.hpp"

#include <stdexcept>

#include "base/text.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher::ssh {
namespace {

constexpr std::size_t kLongestPiece = std::size_t{64} * 1024 * 1024;
constexpr std::size_t kLongestCount = 8;

[[noreturn]] void garbled() { throw std::runtime_error("what came through ssh is not ddplaunch's"); }

/// "5:hello".
std::string counted(std::string_view bytes) { return fmt::format("{}:{}", bytes.size(), bytes); }

std::optional<std::string_view> take_counted(std::string_view& bytes) {
  const auto digits = std::min(bytes.find_first_not_of("0123456789"), bytes.size());
  if (digits > kLongestCount) garbled();
  if (digits == bytes.size()) return std::nullopt;
  const auto size = parse_integer<std::size_t>(bytes.substr(0, digits));
  if (bytes[digits] != ':' || !size || *size > kLongestPiece) garbled();
  if (bytes.size() <= digits + *size) return std::nullopt;
  const auto piece = bytes.substr(digits + 1, *size);
  bytes.remove_prefix(digits + 1 + *size);
  return piece;
}

std::string pack(const std::vector<std::string>& pieces) {
  std::string bytes;
  for (const auto& piece : pieces) bytes += counted(piece);
  return bytes;
}

std::vector<std::string> unpack(std::string_view bytes) {
  std::vector<std::string> pieces;
  while (const auto piece = take_counted(bytes)) pieces.emplace_back(*piece);
  if (!bytes.empty()) garbled();
  return pieces;
}

std::string pack_map(const auto& map) {
  std::string bytes;
  for (const auto& [name, value] : map) bytes += counted(name) + counted(value);
  return bytes;
}

template <class Map>
Map unpack_map(std::string_view bytes) {
  const auto pieces = unpack(bytes);
  if (pieces.size() % 2 != 0) garbled();
  Map map;
  for (std::size_t index = 0; index < pieces.size(); index += 2) map[pieces[index]] = pieces[index + 1];
  return map;
}

}  // namespace

const std::string& Frame::text(std::size_t index) const {
  if (index >= fields.size()) garbled();
  return fields[index];
}

long long Frame::number(std::size_t index, long long most) const {
  const auto value = parse_integer<long long>(text(index));
  if (!value || *value < 0 || *value > most) garbled();
  return *value;
}

std::string encode(const Frame& frame) { return static_cast<char>(frame.type) + counted(pack(frame.fields)); }

std::optional<Frame> take_frame(std::string_view& bytes) {
  if (bytes.empty()) return std::nullopt;
  auto rest = bytes.substr(1);
  const auto body = take_counted(rest);
  if (!body) return std::nullopt;
  Frame frame{static_cast<Frame::Type>(bytes.front()), unpack(*body)};
  bytes = rest;
  return frame;
}

Frame start_frame(const Request& request) {
  std::string workers;
  for (const int count : request.workers) workers += counted(std::to_string(count));
  const auto bit = [](bool set) { return std::string(set ? "1" : "0"); };
  return {Frame::Type::start,
          {pack(request.hosts), workers, std::to_string(request.index), request.address, std::to_string(request.port),
           request.secret, request.folder, pack_map(request.variables), pack_map(request.flags), pack(request.program),
           bit(request.out_is_terminal), bit(request.err_is_terminal), bit(request.streams_are_one),
           bit(request.gets_input), std::to_string(request.time_to_stop / 1ms)}};
}

Request read_request(const Frame& start) {
  Request request{.hosts = unpack(start.text(0)),
                  .index = static_cast<std::size_t>(start.number(2, protocol::kMaxNodes)),
                  .address = start.text(3),
                  .port = static_cast<int>(start.number(4, UINT16_MAX)),
                  .secret = start.text(5),
                  .folder = start.text(6),
                  .variables = unpack_map<Environment::Variables>(start.text(7)),
                  .flags = unpack_map<std::map<std::string, std::string>>(start.text(8)),
                  .program = unpack(start.text(9)),
                  .out_is_terminal = start.number(10, 1) == 1,
                  .err_is_terminal = start.number(11, 1) == 1,
                  .streams_are_one = start.number(12, 1) == 1,
                  .gets_input = start.number(13, 1) == 1,
                  .time_to_stop = std::chrono::milliseconds(start.number(14, kMostMilliseconds))};
  const Frame counts{.fields = unpack(start.text(1))};
  for (std::size_t index = 0; index < request.hosts.size(); ++index)
    request.workers.push_back(static_cast<int>(counts.number(index, protocol::kMaxWorkersPerNode)));
  if (request.index >= request.hosts.size()) garbled();
  return request;
}

}  // namespace ddp::launcher::ssh
