// The input is read as a whole file, and as the part between a good head and a good checksum.

#include <boost/crc.hpp>

#include "collectives/data_parallel/checkpoint_format.hpp"
#include "ddp/errors.hpp"
#include "rendezvous/store/wire_format.hpp"
#include "target.hpp"

namespace ddp::fuzz {
namespace {

std::string with_checksum(const std::string& bytes) {
  boost::crc_32_type crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + store::encode<std::uint32_t>(crc.checksum());
}

void check_file(std::string_view file) {
  try {
    const auto arrays = detail::decode_checkpoint(file, "the input");
    for (const auto& array : arrays) expect(array.bytes.size() % size_of(array.type) == 0, "elements are whole");
    expect(detail::encode_checkpoint(arrays) == file, "what was read is written the same");
  } catch (const CheckpointError& error) {
    expect(std::string_view(error.what()).starts_with("the input "), "a refusal names the file");
  }
}

}  // namespace

void checkpoint(std::string_view input) {
  check_file(input);
  check_file(with_checksum("ddp-ckpt" + store::encode<std::uint32_t>(1).append(input)));
}

}  // namespace ddp::fuzz
