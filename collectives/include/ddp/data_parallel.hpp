#pragma once

// Small, independent helpers for data-parallel training. All that take buffers take host or device memory.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ddp/ddp.hpp"

namespace ddp {

/// Gives every rank rank 0's parameters. Collective.
void broadcast_parameters(Group& group, const std::vector<Buffer>& parameters, Stream stream = {},
                          Group::Where where = Group::Where::current());

/// Some consecutive elements of an array.
struct Shard {
  std::size_t offset = 0;
  std::size_t count = 0;
};

/// The share of `rank` among `size` ranks in `count` elements. Shares differ by one element at most.
Shard shard(std::size_t count, int rank, int size);

/// Averages gradients over the ranks, bucket by bucket, while the backward pass goes on.
///
/// List the gradients in the order of the forward pass, alike on every rank. Buckets fill from the last one
/// and start in that order, whatever the order of ready(). Gradients that are adjacent in memory are averaged
/// in place, and others through a copy. From the first ready() to finish(), start no other collective on the group.
class GradientBuckets {
 public:
  static constexpr std::size_t kDefaultBytes = std::size_t{25} << 20;

  GradientBuckets(Group group, const std::vector<Buffer>& gradients, std::size_t bucket_bytes = kDefaultBytes);

  /// For a sharded optimizer. Each rank gets the average of only its shard() of each gradient, in place, and the rest
  /// is undefined afterwards. That halves the traffic of each gradient whose length the group's size divides.
  static GradientBuckets sharded(Group group, const std::vector<Buffer>& gradients,
                                 std::size_t bucket_bytes = kDefaultBytes);

  GradientBuckets(GradientBuckets&&) noexcept;
  GradientBuckets& operator=(GradientBuckets&&) noexcept;
  ~GradientBuckets();

  /// Gradient `index` is final, or will be when the work now queued on `stream` has run. Leave it alone until finish().
  void ready(std::size_t index, Stream stream = {}, Group::Where where = Group::Where::current());

  /// Blocks until every gradient holds its average, and begins the next step. Each must have been ready().
  void finish();

  /// The same, but it is the later work of `stream` that waits for gradients on the device, and not this thread. An
  /// error then surfaces in the group's next call. A whole step can thus be captured into a CUDA graph.
  void finish_on(Stream stream);

 private:
  class Impl;
  explicit GradientBuckets(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

/// Deals the indices of a data set out to the ranks. It does not communicate.
class Sampler {
 public:
  Sampler(std::size_t samples, int rank, int size, std::uint64_t seed = 0);
  Sampler(std::size_t samples, const Group& group, std::uint64_t seed = 0)
      : Sampler(samples, group.rank(), group.size(), seed) {}

  /// This rank's share of the epoch's shuffle, which depends only on the seed and the epoch. Fewer than `size`
  /// indices are repeated to make the shares equal, so that all ranks take the same number of steps.
  std::vector<std::size_t> training(std::uint64_t epoch) const;

  /// This rank's share of the unshuffled indices. Each goes to exactly one rank, so the shares may differ by one.
  std::vector<std::size_t> evaluation() const;

 private:
  std::size_t samples_;
  std::size_t rank_;
  std::size_t size_;
  std::uint64_t seed_;
};

/// Named numbers, collected on each rank and merged over all. Ranks need not have the same names.
class Metrics {
 public:
  /// `value` is a mean over `weight` samples, so that uneven batches and shards count for what they are.
  void mean(const std::string& name, double value, double weight = 1);
  void sum(const std::string& name, double value);
  void min(const std::string& name, double value);
  void max(const std::string& name, double value);

  /// Returns the same result on every rank, and starts afresh. A mean of no samples is NaN. Collective.
  std::map<std::string, double> merge(Group& group, Group::Where where = Group::Where::current());

 private:
  struct Entry {
    Op op;
    double value;
    double weight;
  };
  void add(const std::string& name, const Entry& entry);
  std::map<std::string, Entry> entries_;
};

/// Named arrays in one file. Only rank 0 touches the file, and an error there is thrown on every rank.
///
/// An array is either alike on all ranks that have it, as parameters are, or one for each rank, as a sharded
/// optimizer's state is. The first kind can be loaded by any number of ranks, and the second by the number that saved
/// it.
class Checkpoint {
 public:
  /// These copy. For device memory they wait for `stream` first. get() wants the length and type that put() had.
  void put(const std::string& name, ConstBuffer data, Stream stream = {});
  void put_per_rank(const std::string& name, ConstBuffer data, Stream stream = {});
  void get(const std::string& name, Buffer data, Stream stream = {}) const;

  /// These keep no copy: each save() reads `data`, and restore() fills it, after the work on `stream`.
  void attach(const std::string& name, Buffer data, Stream stream = {});
  void attach_per_rank(const std::string& name, Buffer data, Stream stream = {});

  /// Throws CheckpointError, as get() does, if there is no such array.
  std::size_t count(const std::string& name) const;
  bool contains(const std::string& name) const { return arrays_.contains(name); }

  /// Replaces the file, atomically and durably, making its folder if need be. Collective. Throws CheckpointError, and
  /// writes nothing, if the ranks name different files, or if an array that should be rank 0's is not.
  void save(Group& group, const std::filesystem::path& file, Group::Where where = Group::Where::current()) const;

  /// Empty if there is no such file. Throws CheckpointError for a damaged one. Collective.
  static std::optional<Checkpoint> load(Group& group, const std::filesystem::path& file,
                                        Group::Where where = Group::Where::current());

  /// The same into this checkpoint, and false if there is no such file. It checks the whole file, and that it has all
  /// the attached arrays, before it changes any of them.
  bool restore(Group& group, const std::filesystem::path& file, Group::Where where = Group::Where::current());

 private:
  struct Array {
    DataType type = DataType::uint8;
    bool is_per_rank = false;
    std::string bytes;
    std::optional<Buffer> attached;
    Stream stream = {};
    /// If not 0, it has no bytes, since it was saved for each of that other number of ranks.
    std::uint32_t other_ranks = 0;
    /// It came from a file, and this rank has not put it since.
    bool is_loaded = false;

    ConstBuffer view() const;
  };

  const Array& find(const std::string& name) const;
  std::map<std::string, Array> arrays_;
  std::string origin_ = "the checkpoint";
};

}  // namespace ddp
