#pragma once

// Whether the ranks' arrays make one checkpoint, and whether a file fits them. No I/O. All ranks decide alike, and
// throw the same CheckpointError.

#include "collectives/data_parallel/checkpoint_format.hpp"

namespace ddp::detail {

/// What one rank brings to a save or a restore.
struct Manifest {
  struct Entry {
    /// With the rank's own number if it is one of the arrays for each rank.
    StoredArray array;
    std::uint64_t digest = 0;
  };

  /// A rank other than 0 may leave it empty.
  std::string file;
  std::vector<Entry> entries;
};

std::string encode(const Manifest& manifest);
std::vector<Manifest> decode_manifests(const std::vector<std::string>& encoded);

std::string encode(const CheckpointIndex& index);
CheckpointIndex decode_index(std::string_view encoded);

/// Adds bytes to a digest that shows whether two ranks' arrays are alike. All but the last call take whole words.
std::uint64_t add_to_digest(std::uint64_t digest, std::string_view bytes);

void require_one_file(const std::vector<Manifest>& manifests);
CheckpointIndex plan_save(const std::vector<Manifest>& manifests);

/// The file must have all the entries.
void require_arrays(const std::vector<Manifest>& manifests, const CheckpointIndex& index, const std::string& origin);

// The errors of get(), too.
[[noreturn]] void refuse_absent(const std::string& origin, const std::string& name);
[[noreturn]] void refuse_other_ranks(const std::string& origin, const std::string& name, std::uint32_t ranks);
void require_same_shape(const std::string& origin, const StoredArray& stored, const StoredArray& wanted);

}  // namespace ddp::detail
