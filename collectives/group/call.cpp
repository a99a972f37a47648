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
    measure();
    if (request_.signature.count == 0) return request_;
    if (shape_.input > 0) request_.signature.memory = locate(request_.input);
    if (shape_.output > 0 && (shape_.input == 0 || request_.output != request_.input)) {
      const Memory memory = locate(request_.output);
      if (shape_.input > 0 && memory != request_.signature.memory) {
        refuse("one buffer is in host memory and the other in device memory");
      }
      request_.signature.memory = memory;
    }
    if (shape_.input > 0 && shape_.output > 0) check_overlap();
    return request_;
  }

 private:
  void measure() {
    const bool by_input = shape_.input > 0 && (shape_.output == 0 || shape_.input <= shape_.output);
    const ConstBuffer measured = by_input ? call_.input : ConstBuffer(call_.output);
    const std::size_t pieces = by_input ? shape_.input : shape_.output;
    if (measured.type() > DataType::float8_e5m2) refuse("the type is none of ddp::DataType's values");
    if (pieces > 1 && measured.count() % pieces != 0) {
      refuse(fmt::format("{} cannot be divided among {} ranks",
                         count_of(static_cast<long long>(measured.count()), "element"), pieces));
    }
    const std::size_t count = pieces > 1 ? measured.count() / pieces : measured.count();
    request_.signature.type = measured.type();
    request_.signature.count = count;
    if (shape_.input == 0 || shape_.output == 0) return;
    if (call_.input.count() != count * shape_.input || call_.output.count() != count * shape_.output) {
      refuse(fmt::format("the input has {} elements and the output {}, but in a group of {} the {} must have {}",
                         call_.input.count(), call_.output.count(), rank_table_.size(), by_input ? "output" : "input",
                         count * (by_input ? shape_.output : shape_.input)));
    }
    if (count > 0 && call_.input.type() != call_.output.type()) {
      refuse(fmt::format("the input is {} but the output {}", to_string(call_.input.type()),
                         to_string(call_.output.type())));
    }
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
    if (kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::broadcast) return;
    const auto input = reinterpret_cast<std::uintptr_t>(request_.input);
    const auto output = reinterpret_cast<std::uintptr_t>(request_.output);
    if (input + call_.input.size_bytes() <= output || output + call_.output.size_bytes() <= input) return;
    const std::size_t own_piece = static_cast<std::size_t>(rank_table_.rank) * request_.bytes();
    if (kind != Kind::all_to_all && (shape_.input == 1 ? input == output + own_piece : output == input + own_piece)) {
      return;
    }
    refuse(kind == Kind::all_to_all ? "the input and the output overlap"
                                    : "the buffers overlap, and the smaller is not this rank's piece of the larger");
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
