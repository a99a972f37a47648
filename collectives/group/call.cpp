#include "collectives/group/call.hpp"

#include "base/text.hpp"
#include "collectives/core/failure.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp::detail {
namespace {

/// How many pieces a call's buffers hold on this rank; 0 where one is not used.
struct Shape {
  std::size_t input;
  std::size_t output;
  bool has_peer;
};

Shape shape_of(const Call& call, const RankTable& rank_table) {
  const std::size_t all = rank_table.members.size();
  const std::size_t at_root = call.peer == rank_table.rank ? 1 : 0;
  switch (call.kind) {
    case Kind::all_reduce: return {1, 1, false};
    case Kind::reduce: return {1, at_root, true};
    case Kind::broadcast: return {1, 1, true};
    case Kind::all_gather:
    case Kind::all_gather_bytes:
    case Kind::split: return {1, all, false};
    case Kind::gather: return {1, all * at_root, true};
    case Kind::scatter: return {all * at_root, 1, true};
    case Kind::reduce_scatter: return {all, 1, false};
    case Kind::all_to_all: return {all, all, false};
    case Kind::send: return {1, 0, true};
    case Kind::recv: return {0, 1, true};
    case Kind::gather_bytes: return {1, all, true};
    case Kind::all_gather_varying: return {1, all, false};
    case Kind::gather_varying: return {1, all * at_root, true};
    case Kind::all_to_all_varying: return {all, all, false};
    default: return {0, 0, false};
  }
}

class Validator {
 public:
  Validator(const Call& call, const RankTable& rank_table)
      : call_(call), rank_table_(rank_table), shape_(shape_of(call, rank_table)) {}

  Request run() {
    if (shape_.has_peer && (call_.peer < 0 || call_.peer >= rank_table_.size())) {
      refuse(fmt::format("there is no rank {} in a group of {}", call_.peer, rank_table_.size()));
    }
    if (call_.op > Op::average) refuse("the operation is none of ddp::Op's values");
    if (shape_.input > 0) request_.input = static_cast<const std::byte*>(call_.input.data());
    if (shape_.output > 0) request_.output = static_cast<std::byte*>(call_.output.data());
    if (call_.kind == Kind::watch) request_.signature.memory = Memory::device;
    const bool varies = call_.kind >= Kind::all_gather_varying && call_.kind <= Kind::all_to_all_varying;
    if (varies) {
      measure_varying();
    } else {
      measure();
    }
    if (has_input()) request_.signature.memory = locate(request_.input);
    if (has_output() && (!has_input() || request_.output != request_.input)) {
      const Memory memory = locate(request_.output);
      if (has_input() && memory != request_.signature.memory) {
        refuse("one buffer is in host memory and the other in device memory");
      }
      request_.signature.memory = memory;
    }
    if (has_input() && has_output()) check_overlap();
    if (varies && !has_input() && !has_output() && hints_at_device()) request_.signature.memory = Memory::device;
    return request_;
  }

 private:
  bool has_input() const { return shape_.input > 0 && call_.input.count() > 0; }
  bool has_output() const { return shape_.output > 0 && call_.output.count() > 0; }

  bool hints_at_device() const {
    if (request_.input == nullptr && request_.output == nullptr)
      return call_.stream != nullptr && cuda::selected_device();
    return cuda::device_of(request_.input) || cuda::device_of(request_.output);
  }

  void set_type(DataType type) {
    if (type > DataType::float8_e5m2) refuse("the type is none of ddp::DataType's values");
    request_.signature.type = type;
    if (has_input() && has_output() && call_.input.type() != call_.output.type()) {
      refuse(fmt::format("the input is {} but the output {}", to_string(call_.input.type()),
                         to_string(call_.output.type())));
    }
  }

  void measure_varying() {
    set_type(has_output() ? call_.output.type() : call_.input.type());
    const std::size_t ranks = rank_table_.members.size();
    const auto self = static_cast<std::size_t>(rank_table_.rank);
    const Piece whole{0, call_.input.count() * size_of(request_.signature.type), true};
    Pieces pieces{std::vector<Piece>(ranks, call_.kind == Kind::all_gather_varying ? whole : Piece{}),
                  std::vector<Piece>(ranks)};
    if (call_.kind == Kind::gather_varying) pieces.to[static_cast<std::size_t>(call_.peer)] = whole;
    if (call_.kind == Kind::all_to_all_varying) pieces.to = divide("input", call_.input.count(), call_.input_counts);
    if (shape_.output > 0) pieces.from = divide("output", call_.output.count(), call_.output_counts);
    if (pieces.to[self].bytes != pieces.from[self].bytes) {
      refuse(fmt::format("this rank's own piece has {} elements in the input, but {} in the output",
                         pieces.to[self].bytes / size_of(request_.signature.type), call_.output_counts[self]));
    }
    if (call_.kind == Kind::all_gather_varying) {
      const auto counts = std::as_bytes(call_.output_counts);
      request_.signature.count = call_.output.count();
      request_.signature.peer =
          static_cast<std::int32_t>(stable_hash({reinterpret_cast<const char*>(counts.data()), counts.size()}) >> 33);
    }
    request_.varying = std::make_shared<const Pieces>(std::move(pieces));
  }

  std::vector<Piece> divide(std::string_view buffer, std::size_t elements, std::span<const std::size_t> counts) const {
    if (counts.size() != rank_table_.members.size())
      refuse(fmt::format("the {} has {} counts, but needs one for each of {} ranks", buffer, counts.size(),
                         rank_table_.size()));
    const std::size_t element = size_of(request_.signature.type);
    std::vector<Piece> pieces;
    std::size_t used = 0;
    for (const std::size_t count : counts) {
      if (count > elements - used)
        refuse(fmt::format("the {} has {} elements, but its counts add up to more", buffer, elements));
      pieces.push_back({used * element, count * element, true});
      used += count;
    }
    if (used != elements)
      refuse(fmt::format("the {} has {} elements, but its counts add up to {}", buffer, elements, used));
    return pieces;
  }

  void measure() {
    const bool by_input = shape_.input > 0 && (shape_.output == 0 || shape_.input <= shape_.output);
    const ConstBuffer measured = by_input ? call_.input : ConstBuffer(call_.output);
    const std::size_t pieces = by_input ? shape_.input : shape_.output;
    if (pieces > 1 && measured.count() % pieces != 0) {
      refuse(fmt::format("{} cannot be divided among {} ranks",
                         count_of(static_cast<long long>(measured.count()), "element"), pieces));
    }
    const std::size_t count = pieces > 1 ? measured.count() / pieces : measured.count();
    request_.signature.count = count;
    if (shape_.input > 0 && shape_.output > 0 &&
        (call_.input.count() != count * shape_.input || call_.output.count() != count * shape_.output)) {
      refuse(fmt::format("the input has {} elements and the output {}, but in a group of {} the {} must have {}",
                         call_.input.count(), call_.output.count(), rank_table_.size(), by_input ? "output" : "input",
                         count * (by_input ? shape_.output : shape_.input)));
    }
    set_type(measured.type());
  }

  Memory locate(const std::byte* data) const {
    if (data == nullptr) refuse("a buffer has elements but a null pointer");
    if ((reinterpret_cast<std::uintptr_t>(data) & (size_of(request_.signature.type) - 1)) != 0) {
      refuse(fmt::format("a buffer is not aligned for {}", to_string(request_.signature.type)));
    }
    const auto device = cuda::device_of(data);
    if (device && device != cuda::selected_device()) {
      refuse(
          fmt::format("a buffer is on GPU {}, but this worker's is {}; call cudaSetDevice(*group.device()) on every "
                      "thread that allocates",
                      *device, *cuda::selected_device()));
    }
    return device ? Memory::device : Memory::host;
  }

  void check_overlap() const {
    const Kind kind = call_.kind;
    const bool has_pieces = kind != Kind::all_reduce && kind != Kind::reduce && kind != Kind::broadcast;
    if (!has_pieces && request_.input == request_.output) return;
    const auto input = reinterpret_cast<std::uintptr_t>(request_.input);
    const auto output = reinterpret_cast<std::uintptr_t>(request_.output);
    if (input + call_.input.size_bytes() <= output || output + call_.output.size_bytes() <= input) return;
    if (!has_pieces || kind == Kind::all_to_all || kind == Kind::all_to_all_varying)
      refuse("the input and the output overlap");
    const auto self = static_cast<std::size_t>(rank_table_.rank);
    const std::size_t own_piece = request_.varying ? request_.varying->from[self].offset : self * request_.bytes();
    if (shape_.input == 1 ? input == output + own_piece : output == input + own_piece) return;
    refuse("the buffers overlap, and the smaller is not this rank's piece of the larger");
  }

  [[noreturn]] void refuse(const std::string& why) const {
    throw UsageError(error_prefix(request_, rank_table_) + why);
  }

  const Call& call_;
  const RankTable& rank_table_;
  Shape shape_;
  Request request_{.signature = {.kind = call_.kind, .op = call_.op, .peer = call_.peer},
                   .stream = call_.stream,
                   .where = call_.where};
};

}  // namespace

Request validate(const Call& call, const RankTable& rank_table) { return Validator(call, rank_table).run(); }

}  // namespace ddp::detail
