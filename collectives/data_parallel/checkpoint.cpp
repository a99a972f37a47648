#include <array>

#include "base/text.hpp"
#include "collectives/data_parallel/atomic_file.hpp"
#include "collectives/data_parallel/checkpoint_format.hpp"
#include "ddp/data_parallel.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp {
namespace {

/// Runs `access` on rank 0, and gives all ranks its result or its error.
std::optional<std::string> from_rank_0(Group& group, const std::string& failure, const auto& access,
                                       Group::Where where) {
  enum Outcome : std::uint64_t { kNothing, kBytes, kError };
  std::array<std::uint64_t, 2> head{kNothing, 0};
  std::string bytes;
  if (group.rank() == 0) {
    try {
      if (std::optional<std::string> result = access()) {
        bytes = std::move(*result);
        head = {kBytes, bytes.size()};
      }
    } catch (const std::system_error& error) {
      bytes = fmt::format("{}: {}", failure, error.code().message());
      head = {kError, bytes.size()};
    }
  }
  group.broadcast(head, 0, {}, where);
  if (head[0] == kNothing) return std::nullopt;
  bytes.resize(head[1]);
  group.broadcast(bytes, 0, {}, where);
  if (head[0] == kError) throw CheckpointError(bytes);
  return bytes;
}

}  // namespace

void Checkpoint::put(const std::string& name, ConstBuffer data, Stream stream) {
  Array array{data.type(), std::string(data.size_bytes(), '\0')};
  cuda::copy(array.bytes.data(), data.data(), data.size_bytes(), stream);
  arrays_.insert_or_assign(name, std::move(array));
}

void Checkpoint::get(const std::string& name, Buffer data, Stream stream) const {
  const Array& array = find(name);
  if (array.type != data.type() || array.bytes.size() != data.size_bytes()) {
    throw CheckpointError(
        fmt::format("{} has '{}' as {} x {}, but the program wants {} x {}; it may be of another model", origin_, name,
                    count(name), to_string(array.type), data.count(), to_string(data.type())));
  }
  cuda::copy(data.data(), array.bytes.data(), array.bytes.size(), stream);
}

std::size_t Checkpoint::count(const std::string& name) const {
  const Array& array = find(name);
  return array.bytes.size() / size_of(array.type);
}

const Checkpoint::Array& Checkpoint::find(const std::string& name) const {
  const auto found = arrays_.find(name);
  if (found == arrays_.end()) {
    throw CheckpointError(fmt::format("{} has no array '{}'; it may be of another model", origin_, name));
  }
  return found->second;
}

void Checkpoint::save(Group& group, const std::filesystem::path& file, Group::Where where) const {
  // An aborted operation leaves its buffer half reduced, which must not replace the last good checkpoint.
  group.barrier(where);
  const auto write = [&] {
    std::vector<detail::StoredArray> stored;
    stored.reserve(arrays_.size());
    for (const auto& [name, array] : arrays_) stored.push_back({name, array.type, array.bytes});
    detail::replace_file(file, detail::encode_checkpoint(stored));
    return std::nullopt;
  };
  from_rank_0(group, "cannot write the checkpoint " + file.string(), write, where);
}

std::optional<Checkpoint> Checkpoint::load(Group& group, const std::filesystem::path& file, Group::Where where) {
  Checkpoint checkpoint;
  const auto& origin = checkpoint.origin_ = "the checkpoint " + file.string();
  const auto bytes = from_rank_0(group, "cannot read " + origin, [&] { return detail::read_file(file); }, where);
  if (!bytes) return std::nullopt;
  for (const auto& array : detail::decode_checkpoint(*bytes, origin)) {
    checkpoint.arrays_.insert_or_assign(std::string(array.name), Array{array.type, std::string(array.bytes)});
  }
  return checkpoint;
}

}  // namespace ddp
