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
    const auto read = [&](std::uint64_t offset, std::span<char> bytes) {
      expect(offset <= file.size() && bytes.size() <= file.size() - offset, "reads stay within the file");
      if (!bytes.empty()) file.copy(bytes.data(), bytes.size(), offset);
    };
    const auto index = detail::read_checkpoint(read, file.size(), "the input");
    std::string written;
    detail::write_checkpoint(
        index, [&](std::string_view bytes) { written += bytes; },
        [&](const auto& array, const auto& write) {
          expect(array.bytes % size_of(array.type) == 0, "elements are whole");
          write(file.substr(array.offset, array.bytes));
        });
    expect(written == file, "what was read is written the same");
  } catch (const CheckpointError& error) {
    expect(std::string_view(error.what()).starts_with("the input "), "a refusal names the file");
  }
}

}  // namespace

void checkpoint(std::string_view input) {
  check_file(input);
  for (const std::uint32_t version : {1U, 2U})
    check_file(with_checksum("ddp-ckpt" + store::encode(version).append(input)));
}

}  // namespace ddp::fuzz
