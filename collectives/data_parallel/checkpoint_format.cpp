#include "collectives/data_parallel/checkpoint_format.hpp"

#include <boost/crc.hpp>

#include "base/text.hpp"
#include "collectives/core/wire.hpp"
#include "ddp/errors.hpp"

namespace ddp::detail {
namespace {

constexpr std::string_view kMagic = "ddp-ckpt";
constexpr std::uint32_t kVersion = 1;

std::uint32_t checksum(std::string_view bytes) {
  boost::crc_32_type crc;
  crc.process_block(bytes.begin(), bytes.end());
  return crc.checksum();
}

[[noreturn]] void refuse_damaged(const std::string& origin, std::string_view why) {
  throw CheckpointError(
      fmt::format("{} is damaged ({}); restore it from a copy, or remove it to start afresh", origin, why));
}

/// What lies between the version and the checksum.
std::string_view verified_body(std::string_view bytes, const std::string& origin) {
  constexpr std::size_t kHead = kMagic.size() + sizeof(kVersion);
  constexpr std::size_t kTail = sizeof(std::uint32_t);
  if (bytes.size() < kHead + kTail) refuse_damaged(origin, "it is cut short");
  if (!bytes.starts_with(kMagic)) refuse_damaged(origin, "it does not start like a checkpoint of ddp");
  if (const auto version = store::decode<std::uint32_t>(bytes.substr(kMagic.size())); version != kVersion) {
    throw CheckpointError(
        fmt::format("{} has format version {}, and this ddp reads version {}; it is from a newer release, or damaged",
                    origin, version, kVersion));
  }
  const auto covered = bytes.substr(0, bytes.size() - kTail);
  if (checksum(covered) != store::decode<std::uint32_t>(bytes.substr(covered.size()))) {
    refuse_damaged(origin, "its checksum is wrong");
  }
  return covered.substr(kHead);
}

}  // namespace

std::string encode_checkpoint(const std::vector<StoredArray>& arrays) {
  Writer writer;
  writer.bytes() = kMagic;
  writer.value(kVersion).value<std::uint64_t>(arrays.size());
  for (const auto& array : arrays) writer.text(array.name).value(array.type).text(array.bytes);
  return std::move(writer.value(checksum(writer.bytes())).bytes());
}

std::vector<StoredArray> decode_checkpoint(std::string_view bytes, const std::string& origin) {
  std::vector<StoredArray> arrays;
  try {
    Reader reader(verified_body(bytes, origin));
    for (auto left = reader.value<std::uint64_t>(); left > 0; --left) {
      const StoredArray array{reader.view(), reader.value<DataType>(), reader.view()};
      if (array.type > DataType::float8_e5m2 || array.bytes.size() % size_of(array.type) != 0) {
        refuse_damaged(origin, "an array does not fit its type");
      }
      arrays.push_back(array);
    }
    if (!reader.at_end()) refuse_damaged(origin, "bytes follow the last array");
  } catch (const std::out_of_range& error) {
    refuse_damaged(origin, error.what());
  }
  return arrays;
}

}  // namespace ddp::detail
