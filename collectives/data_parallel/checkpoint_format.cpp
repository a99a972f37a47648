#include "collectives/data_parallel/checkpoint_format.hpp"

#include <boost/crc.hpp>
#include <map>
#include <set>

#include "base/text.hpp"
#include "collectives/core/wire.hpp"
#include "ddp/errors.hpp"

namespace ddp::detail {
namespace {

constexpr std::string_view kMagic = "ddp-ckpt";
constexpr std::uint32_t kNewestVersion = 2;
constexpr std::uint64_t kChecksumBytes = sizeof(std::uint32_t);

[[noreturn]] void refuse_damaged(const std::string& origin, std::string_view why) {
  throw CheckpointError(
      fmt::format("{} is damaged ({}); restore it from a copy, or remove it to start afresh", origin, why));
}

/// Reads fields in order, up to the checksum.
class FieldReader {
 public:
  FieldReader(const ByteSource& file, std::uint64_t end, const std::string& origin)
      : file_(file), end_(end), origin_(origin) {}

  /// Returns where those bytes start.
  std::uint64_t skip(std::uint64_t bytes) {
    if (bytes > end_ - position_) refuse_damaged(origin_, "a record ends too soon");
    position_ += bytes;
    return position_ - bytes;
  }

  std::string text(std::uint64_t bytes) {
    const auto start = skip(bytes);
    std::string result(bytes, '\0');
    file_(start, result);
    return result;
  }

  template <class Value>
  Value value() {
    return Reader(text(sizeof(Value))).value<Value>();
  }

  bool at_end() const { return position_ == end_; }

 private:
  const ByteSource& file_;
  std::uint64_t end_;
  const std::string& origin_;
  std::uint64_t position_ = 0;
};

void verify_checksum(const ByteSource& file, std::uint64_t size, const std::string& origin) {
  FieldReader reader(file, size, origin);
  boost::crc_32_type crc;
  for (std::uint64_t left = size - kChecksumBytes; left > 0;) {
    const auto chunk = reader.text(std::min<std::uint64_t>(left, kCheckpointChunk));
    crc.process_bytes(chunk.data(), chunk.size());
    left -= chunk.size();
  }
  if (crc.checksum() != reader.value<std::uint32_t>()) refuse_damaged(origin, "its checksum is wrong");
}

}  // namespace

void write_checkpoint(const CheckpointIndex& index, const ByteSink& file,
                      const std::function<void(const StoredArray&, const ByteSink&)>& write_bytes) {
  boost::crc_32_type crc;
  const ByteSink write = [&](std::string_view bytes) {
    crc.process_bytes(bytes.data(), bytes.size());
    file(bytes);
  };
  const bool has_ranks = index.ranks > 0;
  write(kMagic);
  write(Writer().value<std::uint32_t>(has_ranks ? 2 : 1).value<std::uint64_t>(index.arrays.size()).bytes());
  if (has_ranks) write(store::encode(index.ranks));
  for (const auto& array : index.arrays) {
    Writer head;
    head.text(array.name).value(array.type);
    if (has_ranks) head.value(array.rank);
    write(head.value(array.bytes).bytes());
    write_bytes(array, write);
  }
  file(store::encode<std::uint32_t>(crc.checksum()));
}

CheckpointIndex read_checkpoint(const ByteSource& file, std::uint64_t size, const std::string& origin) {
  if (size < kMagic.size() + sizeof(kNewestVersion) + kChecksumBytes) refuse_damaged(origin, "it is cut short");
  FieldReader reader(file, size - kChecksumBytes, origin);
  if (reader.text(kMagic.size()) != kMagic) refuse_damaged(origin, "it does not start like a checkpoint of ddp");
  const auto version = reader.value<std::uint32_t>();
  if (version < 1 || version > kNewestVersion) {
    throw CheckpointError(fmt::format(
        "{} has format version {}, and this ddp reads up to version {}; it is from a newer release, or damaged", origin,
        version, kNewestVersion));
  }
  verify_checksum(file, size, origin);

  CheckpointIndex index;
  std::map<std::string, std::set<std::uint32_t>> owners;
  const auto arrays = reader.value<std::uint64_t>();
  if (version > 1) index.ranks = reader.value<std::uint32_t>();
  if (version > 1 && index.ranks == 0) refuse_damaged(origin, "it was saved by no ranks");
  while (index.arrays.size() < arrays) {
    StoredArray array{reader.text(reader.value<std::uint64_t>()), reader.value<DataType>()};
    if (version > 1) array.rank = reader.value<std::uint32_t>();
    array.bytes = reader.value<std::uint64_t>();
    array.offset = reader.skip(array.bytes);
    if (array.type > DataType::float8_e5m2 || array.bytes % size_of(array.type) != 0)
      refuse_damaged(origin, "an array does not fit its type");
    if (array.rank != kEveryRank && array.rank >= index.ranks) refuse_damaged(origin, "an array belongs to no rank");
    auto& ranks = owners[array.name];
    if (!ranks.insert(array.rank).second || (ranks.size() > 1 && ranks.contains(kEveryRank)))
      refuse_damaged(origin, "it has an array twice");
    index.arrays.push_back(std::move(array));
  }
  if (!reader.at_end()) refuse_damaged(origin, "bytes follow the last array");
  return index;
}

}  // namespace ddp::detail
