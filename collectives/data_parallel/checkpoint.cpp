// All arrays move in chunks, so a save or a load needs little memory besides the arrays themselves.

#include "base/text.hpp"
#include "collectives/data_parallel/atomic_file.hpp"
#include "collectives/data_parallel/checkpoint_plan.hpp"
#include "ddp/data_parallel.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp {
namespace {

using detail::kEveryRank;
using detail::StoredArray;

/// Rank 0's use of the file. After an error it skips the rest, while the ranks go on with their calls, until share().
class FileAccess {
 public:
  FileAccess(Group& group, std::string failure, Group::Where where)
      : group_(group), failure_(std::move(failure)), where_(where) {}

  void operator()(const auto& access) {
    if (group_.rank() != 0 || !error_.empty()) return;
    try {
      access();
    } catch (const std::system_error& error) {
      error_ = fmt::format("{}: {}", failure_, error.code().message());
    } catch (const CheckpointError& error) {
      error_ = error.what();
    }
  }

  /// Gives all ranks rank 0's `result`, or throws its error on all.
  std::string share(const std::string& result = {}) {
    const auto own = group_.rank() != 0 ? "" : error_.empty() ? '+' + result : '-' + error_;
    const auto outcome = group_.all_gather_bytes(own, where_).front();
    if (outcome.front() == '-') throw CheckpointError(outcome.substr(1));
    return outcome.substr(1);
  }

 private:
  Group& group_;
  std::string failure_;
  Group::Where where_;
  std::string error_;
};

/// Calls `use` with the offset of each chunk of that many bytes, and with room for it.
void for_each_chunk(std::uint64_t bytes, const auto& use) {
  std::string chunk;
  for (std::uint64_t offset = 0; offset < bytes; offset += chunk.size()) {
    chunk.resize(std::min<std::uint64_t>(bytes - offset, detail::kCheckpointChunk));
    use(offset, chunk);
  }
}

void read_chunk(ConstBuffer data, std::uint64_t offset, std::string& chunk, Stream stream) {
  cuda::copy(chunk.data(), static_cast<const char*>(data.data()) + offset, chunk.size(), stream);
}

std::uint64_t digest_of(ConstBuffer data, Stream stream) {
  std::uint64_t digest = 0;
  for_each_chunk(data.size_bytes(), [&](std::uint64_t offset, std::string& chunk) {
    read_chunk(data, offset, chunk, stream);
    digest = detail::add_to_digest(digest, chunk);
  });
  return digest;
}

StoredArray shape_of(const std::string& name, ConstBuffer data, std::uint32_t rank = kEveryRank) {
  return {name, data.type(), rank, data.size_bytes()};
}

std::vector<detail::Manifest> compare(Group& group, const detail::Manifest& own, Group::Where where) {
  auto manifests = detail::decode_manifests(group.all_gather_bytes(detail::encode(own), where));
  detail::require_one_file(manifests);
  return manifests;
}

}  // namespace

ConstBuffer Checkpoint::Array::view() const {
  return attached ? ConstBuffer(*attached) : ConstBuffer(bytes.data(), bytes.size() / size_of(type), type);
}

void Checkpoint::put(const std::string& name, ConstBuffer data, Stream stream) {
  Array array{.type = data.type(), .bytes = std::string(data.size_bytes(), '\0')};
  read_chunk(data, 0, array.bytes, stream);
  arrays_.insert_or_assign(name, std::move(array));
}

void Checkpoint::put_per_rank(const std::string& name, ConstBuffer data, Stream stream) {
  put(name, data, stream);
  arrays_.at(name).is_per_rank = true;
}

void Checkpoint::attach(const std::string& name, Buffer data, Stream stream) {
  if (data.type() > DataType::float8_e5m2 || (data.data() == nullptr && data.count() > 0))
    throw UsageError(fmt::format("Checkpoint::attach: '{}' has a null pointer or an unknown type", name));
  arrays_.insert_or_assign(name, Array{.type = data.type(), .attached = data, .stream = stream});
}

void Checkpoint::attach_per_rank(const std::string& name, Buffer data, Stream stream) {
  attach(name, data, stream);
  arrays_.at(name).is_per_rank = true;
}

void Checkpoint::get(const std::string& name, Buffer data, Stream stream) const {
  const ConstBuffer array = find(name).view();
  detail::require_same_shape(origin_, shape_of(name, array), shape_of(name, data));
  if (data.data() != array.data()) cuda::copy(data.data(), array.data(), array.size_bytes(), stream);
}

std::size_t Checkpoint::count(const std::string& name) const { return find(name).view().count(); }

const Checkpoint::Array& Checkpoint::find(const std::string& name) const {
  const auto found = arrays_.find(name);
  if (found == arrays_.end()) detail::refuse_absent(origin_, name);
  if (found->second.other_ranks != 0) detail::refuse_other_ranks(origin_, name, found->second.other_ranks);
  return found->second;
}

void Checkpoint::save(Group& group, const std::filesystem::path& file, Group::Where where) const {
  const auto rank = static_cast<std::uint32_t>(group.rank());
  detail::Manifest own{file};
  for (const auto& [name, array] : arrays_) {
    if (array.other_ranks != 0) continue;
    if (array.is_loaded && !array.is_per_rank && rank != 0) continue;  // Rank 0 may be the one that keeps it up.
    const bool is_compared = !array.is_per_rank && group.size() > 1;
    if (cuda::device_of(array.view().data())) cuda::synchronize(array.stream);
    own.entries.push_back({shape_of(name, array.view(), array.is_per_rank ? rank : kEveryRank),
                           is_compared ? digest_of(array.view(), array.stream) : 0});
  }
  // An aborted operation leaves its buffer half reduced, which must not replace the last good checkpoint.
  group.barrier(where);
  const auto manifests = compare(group, own, where);
  const auto index = detail::plan_save(manifests);

  FileAccess access(group, "cannot write the checkpoint " + manifests[0].file, where);
  std::optional<detail::FileReplacement> output;
  const auto pass_on = [&](const StoredArray& stored, const detail::ByteSink& write) {
    const std::uint32_t owner = stored.rank == kEveryRank ? 0 : stored.rank;
    if (owner == 0 && rank != 0) return;
    for_each_chunk(stored.bytes, [&](std::uint64_t offset, std::string& chunk) {
      if (owner == rank) read_chunk(find(stored.name).view(), offset, chunk, find(stored.name).stream);
      // A message could be taken for one of the program's own.
      if (owner != 0) group.broadcast(chunk, static_cast<int>(owner), {}, where);
      if (rank == 0) write(chunk);
    });
  };
  access([&] { output.emplace(file); });
  detail::write_checkpoint(index, [&](std::string_view bytes) { access([&] { output->write(bytes); }); }, pass_on);
  access([&] { output->commit(); });
  output.reset();
  access.share();
}

std::optional<Checkpoint> Checkpoint::load(Group& group, const std::filesystem::path& file, Group::Where where) {
  Checkpoint checkpoint;
  if (!checkpoint.restore(group, file, where)) return std::nullopt;
  return checkpoint;
}

bool Checkpoint::restore(Group& group, const std::filesystem::path& file, Group::Where where) {
  const auto rank = static_cast<std::uint32_t>(group.rank());
  detail::Manifest own{file};
  for (const auto& [name, array] : arrays_) {
    if (array.attached) own.entries.push_back({shape_of(name, array.view(), array.is_per_rank ? rank : kEveryRank)});
  }
  const auto manifests = compare(group, own, where);
  const auto origin = "the checkpoint " + manifests[0].file;

  FileAccess access(group, "cannot read " + origin, where);
  std::optional<detail::InputFile> input;
  std::string encoded;
  access([&] {
    input = detail::InputFile::open(file);
    const auto read = [&](std::uint64_t offset, std::span<char> bytes) { input->read(offset, bytes); };
    if (input) encoded = detail::encode(detail::read_checkpoint(read, input->size(), origin));
  });
  encoded = access.share(encoded);
  if (encoded.empty()) return false;
  const auto index = detail::decode_index(encoded);
  detail::require_arrays(manifests, index, origin);

  origin_ = origin;
  for (const auto& stored : index.arrays) {
    const bool is_per_rank = stored.rank != kEveryRank;
    if (is_per_rank && std::cmp_not_equal(index.ranks, group.size())) {
      arrays_.insert_or_assign(stored.name, Array{.type = stored.type, .other_ranks = index.ranks});
      continue;
    }
    Array* array = !is_per_rank || stored.rank == rank ? &arrays_[stored.name] : nullptr;
    if (array != nullptr && !array->attached)
      *array = {
          .type = stored.type, .is_per_rank = is_per_rank, .bytes = std::string(stored.bytes, '\0'), .is_loaded = true};
    for_each_chunk(stored.bytes, [&](std::uint64_t offset, std::string& chunk) {
      access([&] { input->read(stored.offset + offset, chunk); });
      if (stored.rank != 0) group.broadcast(chunk, 0, {}, where);
      if (array == nullptr) return;
      char* place = array->attached ? static_cast<char*>(array->attached->data()) : array->bytes.data();
      cuda::copy(place + offset, chunk.data(), chunk.size(), array->stream);
    });
  }
  access.share();
  return true;
}

}  // namespace ddp
