#include "collectives/data_parallel/checkpoint_plan.hpp"

#include <bit>
#include <filesystem>
#include <map>

#include "base/text.hpp"
#include "collectives/core/wire.hpp"
#include "ddp/errors.hpp"

namespace ddp::detail {
namespace {

constexpr std::string_view kPerRankRemedy =
    "use put_per_rank() or attach_per_rank() for arrays that differ between the ranks";

void write_array(Writer& writer, const StoredArray& array) {
  writer.text(array.name).value(array.type).value(array.rank).value(array.bytes).value(array.offset);
}

StoredArray read_array(Reader& reader) {
  return {reader.text(), reader.value<DataType>(), reader.value<std::uint32_t>(), reader.value<std::uint64_t>(),
          reader.value<std::uint64_t>()};
}

}  // namespace

std::string encode(const Manifest& manifest) {
  Writer writer;
  writer.text(manifest.file);
  for (const auto& entry : manifest.entries) {
    write_array(writer, entry.array);
    writer.value(entry.digest);
  }
  return writer.bytes();
}

std::vector<Manifest> decode_manifests(const std::vector<std::string>& encoded) {
  std::vector<Manifest> manifests;
  for (const auto& bytes : encoded) {
    Reader reader(bytes);
    auto& entries = manifests.emplace_back(Manifest{reader.text()}).entries;
    while (!reader.at_end()) entries.push_back({read_array(reader), reader.value<std::uint64_t>()});
  }
  return manifests;
}

std::string encode(const CheckpointIndex& index) {
  Writer writer;
  writer.value(index.ranks);
  for (const auto& array : index.arrays) write_array(writer, array);
  return writer.bytes();
}

CheckpointIndex decode_index(std::string_view encoded) {
  Reader reader(encoded);
  CheckpointIndex index{reader.value<std::uint32_t>()};
  while (!reader.at_end()) index.arrays.push_back(read_array(reader));
  return index;
}

std::uint64_t add_to_digest(std::uint64_t digest, std::string_view bytes) {
  const auto add = [&](std::uint64_t word) { digest = std::rotl((digest ^ word) * 0x9e3779b97f4a7c15U, 29); };
  for (; bytes.size() >= sizeof digest; bytes.remove_prefix(sizeof digest)) add(store::decode<std::uint64_t>(bytes));
  for (const unsigned char byte : bytes) add(byte);
  return digest;
}

void require_one_file(const std::vector<Manifest>& manifests) {
  const auto normal = [](const std::string& file) { return std::filesystem::path(file).lexically_normal(); };
  for (std::size_t rank = 1; rank < manifests.size(); ++rank) {
    const auto& file = manifests[rank].file;
    if (file.empty() || normal(file) == normal(manifests[0].file)) continue;
    throw CheckpointError(
        fmt::format("rank 0 names the checkpoint {} and rank {} names {}, but a checkpoint is one file for all ranks; "
                    "give them the same path, and {}",
                    manifests[0].file, rank, file, kPerRankRemedy));
  }
}

CheckpointIndex plan_save(const std::vector<Manifest>& manifests) {
  std::map<std::string_view, const Manifest::Entry*> of_rank_0;
  for (const auto& entry : manifests[0].entries) of_rank_0[entry.array.name] = &entry;
  CheckpointIndex index;
  for (std::size_t rank = 0; rank < manifests.size(); ++rank) {
    for (const auto& [array, digest] : manifests[rank].entries) {
      const auto refuse = [&, &name = array.name](std::string_view why, std::string_view remedy) {
        throw CheckpointError(fmt::format("cannot save the checkpoint {}: '{}' on rank {} {}; {}", manifests[0].file,
                                          name, rank, why, remedy));
      };
      const auto found = of_rank_0.find(array.name);
      const auto* first = found == of_rank_0.end() ? nullptr : found->second;
      const bool is_per_rank = array.rank != kEveryRank;
      if (first != nullptr && is_per_rank != (first->array.rank != kEveryRank))
        refuse(is_per_rank ? "is per rank, but on rank 0 it is not" : "is not per rank, but on rank 0 it is",
               "put it in the same way on all ranks");
      if (!is_per_rank && first == nullptr) refuse("would be lost, as rank 0 does not have it", kPerRankRemedy);
      if (!is_per_rank &&
          (array.type != first->array.type || array.bytes != first->array.bytes || digest != first->digest))
        refuse("differs from rank 0's, and would be lost",
               fmt::format("{}, or put it on rank 0 alone", kPerRankRemedy));
      if (is_per_rank) index.ranks = static_cast<std::uint32_t>(manifests.size());
      if (is_per_rank || rank == 0) index.arrays.push_back(array);
    }
  }
  return index;
}

void require_arrays(const std::vector<Manifest>& manifests, const CheckpointIndex& index, const std::string& origin) {
  std::map<std::string_view, std::map<std::uint32_t, const StoredArray*>> stored;
  for (const auto& array : index.arrays) stored[array.name][array.rank] = &array;
  for (const auto& manifest : manifests) {
    for (const auto& [wanted, digest] : manifest.entries) {
      const auto& by_rank = stored[wanted.name];
      const bool is_per_rank = !by_rank.contains(kEveryRank);
      if (by_rank.empty()) refuse_absent(origin, wanted.name);
      if (is_per_rank != (wanted.rank != kEveryRank)) {
        throw CheckpointError(fmt::format(
            "{} has {} '{}' for {}; attach it with {}()", origin, is_per_rank ? "an array" : "one array", wanted.name,
            is_per_rank ? "each rank" : "all ranks", is_per_rank ? "attach_per_rank" : "attach"));
      }
      if (is_per_rank && index.ranks != manifests.size()) refuse_other_ranks(origin, wanted.name, index.ranks);
      if (!by_rank.contains(wanted.rank))
        refuse_absent(fmt::format("rank {}'s part of {}", wanted.rank, origin), wanted.name);
      require_same_shape(origin, *by_rank.at(wanted.rank), wanted);
    }
  }
}

void refuse_absent(const std::string& origin, const std::string& name) {
  throw CheckpointError(fmt::format("{} has no array '{}'; it may be of another model", origin, name));
}

void refuse_other_ranks(const std::string& origin, const std::string& name, std::uint32_t ranks) {
  throw CheckpointError(
      fmt::format("{} has '{}' for each of {}; resume with that many", origin, name, count_of(ranks, "rank")));
}

void require_same_shape(const std::string& origin, const StoredArray& stored, const StoredArray& wanted) {
  if (stored.type == wanted.type && stored.bytes == wanted.bytes) return;
  throw CheckpointError(fmt::format("{} has '{}' as {} x {}, but the program wants {} x {}; it may be of another model",
                                    origin, stored.name, stored.bytes / size_of(stored.type), to_string(stored.type),
                                    wanted.bytes / size_of(wanted.type), to_string(wanted.type)));
}

}  // namespace ddp::detail
