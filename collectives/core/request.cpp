#include "collectives/core/request.hpp"

#include "base/text.hpp"

namespace ddp {
namespace {

thread_local std::optional<detail::Place> foreign_caller;

std::string_view name_among(std::initializer_list<std::string_view> names, auto value) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names.begin()[index] : "unknown";
}

}  // namespace

std::string_view to_string(DataType type) {
  return name_among({"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64",
                     "float8_e4m3", "float8_e5m2"},
                    type);
}

std::string_view to_string(Op op) { return name_among({"sum", "product", "min", "max", "average"}, op); }

std::string_view to_string(Backend backend) {
  return name_among({"none", "local", "shared_memory", "gloo", "nccl"}, backend);
}

namespace detail {

std::string_view to_string(Kind kind) {
  return name_among({"all_reduce",     "reduce",
                     "broadcast",      "all_gather",
                     "gather",         "scatter",
                     "reduce_scatter", "all_to_all",
                     "barrier",        "send",
                     "recv",           "all_gather_varying",
                     "gather_varying", "all_to_all_varying",
                     "watch",          "init",
                     "split",          "all_gather_bytes",
                     "gather_bytes",   "make_nccl_comm"},
                    kind);
}

Place::Place(const std::source_location& where)
    : Place(foreign_caller.value_or(Place(where.file_name(), where.line()))) {}

ForeignCaller::ForeignCaller(Place place) { foreign_caller = place; }
ForeignCaller::~ForeignCaller() { foreign_caller.reset(); }

Pieces pieces_of(const Request& request, int rank, int size) {
  if (request.varying) return *request.varying;
  const Kind kind = request.signature.kind;
  const int root = request.signature.peer;
  const bool divides_input = kind == Kind::scatter || kind == Kind::all_to_all;
  const auto moves = [&](int from, int to) {
    return (kind != Kind::gather || to == root) && (kind != Kind::scatter || from == root);
  };
  Pieces pieces;
  for (int peer = 0; peer < size; ++peer) {
    const std::size_t offset = static_cast<std::size_t>(peer) * request.bytes();
    pieces.to.push_back(moves(rank, peer) ? Piece{divides_input ? offset : 0, request.bytes(), true} : Piece{});
    pieces.from.push_back(moves(peer, rank) ? Piece{kind == Kind::scatter ? 0 : offset, request.bytes(), true}
                                            : Piece{});
  }
  return pieces;
}

CallRecord::CallRecord(const Request& request)
    : signature(request.signature), sequence(request.sequence), line(request.where.line) {
  const std::string_view path = request.where.file;
  const std::size_t kept = std::min(path.size(), file.size() - 1);
  path.copy(file.data(), kept, path.size() - kept);
}

std::string place_of(const CallRecord& call) {
  const std::string_view path(call.file.data(), ::strnlen(call.file.data(), call.file.size()));
  return fmt::format("{}:{}", base_name(path), call.line);
}

std::string describe(const CallRecord& call) {
  const auto& [kind, type, op, memory, peer, count] = call.signature;
  std::vector<std::string> arguments;
  if (kind != Kind::barrier && kind < Kind::watch) {
    const bool has_pieces = kind >= Kind::all_gather && kind <= Kind::all_to_all;
    const bool has_count = kind != Kind::gather_varying && kind != Kind::all_to_all_varying;
    arguments.push_back(fmt::format("{}{}{}{}", has_count ? fmt::format("{} x ", count) : "", ddp::to_string(type),
                                    has_pieces ? " per rank" : "", memory == Memory::device ? " on the GPU" : ""));
  }
  if (kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::reduce_scatter) {
    arguments.emplace_back(ddp::to_string(op));
  }
  if (kind == Kind::all_gather_varying) {
    arguments.push_back(fmt::format("counts with the hash {:x}", peer));
  } else if (peer != kNoRank) {
    arguments.push_back(fmt::format("{}{}", kind == Kind::send ? "to " : kind == Kind::recv ? "from " : "root ", peer));
  }
  return fmt::format("{}({}) at {}", to_string(kind), join(arguments, ", "), place_of(call));
}

}  // namespace detail
}  // namespace ddp
