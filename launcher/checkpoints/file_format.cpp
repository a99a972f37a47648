#include "launcher/checkpoints/file_format.hpp"

#include <algorithm>
#include <array>
#include <istream>

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

constexpr std::uint64_t kLongestHeader = 100'000'000;  // As safetensors allows.
constexpr std::uint64_t kMostArrays = 1'000'000;

constexpr std::array<std::string_view, 4> kDraftSuffixes = {".tmp", ".temp", ".part", ".partial"};
constexpr std::array<std::string_view, 7> kCheckpointSuffixes = {".pt",     ".pth", ".ckpt",   ".safetensors",
                                                                 ".distcp", ".npz", ".pth.tar"};

struct Unreadable {};

class FileBytes {
 public:
  FileBytes(std::istream& file, std::uint64_t size) : file_(file), size_(size) {}

  std::uint64_t size() const { return size_; }
  bool has(std::uint64_t offset, std::uint64_t count) const { return offset <= size_ && count <= size_ - offset; }

  /// Fewer at the file's end. Throws Unreadable.
  std::string at(std::uint64_t offset, std::uint64_t count) const {
    if (offset >= size_) return {};
    std::string bytes(std::min(count, size_ - offset), '\0');
    file_.seekg(static_cast<std::streamoff>(offset));
    if (!file_.read(bytes.data(), std::ssize(bytes))) throw Unreadable{};
    return bytes;
  }

  std::string last(std::uint64_t count) const { return at(size_ - std::min(count, size_), count); }

 private:
  std::istream& file_;
  std::uint64_t size_;
};

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t index = 0; index < bytes.size(); ++index)
    value |= std::uint64_t{static_cast<unsigned char>(bytes[index])} << (8 * index);
  return value;
}

/// A zip ends with a record that says where its directory is.
FileForm zip_form(const FileBytes& file) {
  constexpr std::size_t kRecord = 22;
  constexpr std::uint64_t kSeeZip64 = 0xffff'ffff;
  const auto tail = file.last(kRecord + 0xffff);
  const auto start = tail.size() < kRecord ? std::string::npos : tail.rfind("PK\5\6", tail.size() - kRecord);
  if (start == std::string::npos) return FileForm::torn;
  const auto record = std::string_view(tail).substr(start);
  const auto directory = little_endian(record.substr(16, 4));
  // Otherwise those bytes may be data, or the end of one of several archives.
  const bool ends_file = record.size() == kRecord + little_endian(record.substr(20, 2));
  return ends_file && (directory == kSeeZip64 || file.at(directory, 4) == "PK\1\2") ? FileForm::whole
                                                                                    : FileForm::silent;
}

/// The header's length, a JSON header that gives each tensor's range, and the data.
FileForm safetensors_form(const FileBytes& file) {
  constexpr std::string_view kKey = R"("data_offsets")";
  const auto length = little_endian(file.at(0, 8));
  if (!file.has(8, length)) return FileForm::torn;
  const auto header = file.at(8, length);
  std::uint64_t end = 0;
  for (auto key = header.find(kKey); key != std::string::npos; key = header.find(kKey, key + 1)) {
    const auto range = std::string_view(header).substr(key, 96);
    end = std::max(end, parse_integer<std::uint64_t>(trim(text_after(range, ",", "]"))).value_or(0));
  }
  const auto data = file.size() - 8 - length;
  return data < end ? FileForm::torn : data == end ? FileForm::whole : FileForm::silent;
}

/// collectives/data_parallel/checkpoint_format.cpp writes it.
FileForm ddp_form(const FileBytes& file) {
  if (!file.has(0, 20)) return FileForm::torn;
  const auto arrays = little_endian(file.at(12, 8));
  const auto version = little_endian(file.at(8, 4));
  if (version < 1 || version > 2 || arrays > kMostArrays) return FileForm::silent;
  const std::uint64_t rank_bytes = version == 2 ? 4 : 0;
  std::uint64_t offset = 20 + rank_bytes;
  for (std::uint64_t field = 0; field < 2 * arrays; ++field) {
    const auto length = little_endian(file.at(offset, 8));
    if (!file.has(offset + 8, length)) return FileForm::torn;
    const bool is_name = field % 2 == 0;  // The array's type and rank follow it.
    offset += 8 + length + (is_name ? 1 + rank_bytes : 0);
  }
  if (!file.has(offset, 4)) return FileForm::torn;
  return offset + 4 == file.size() ? FileForm::whole : FileForm::silent;
}

/// It is indented, so only its last brace begins a line. Any other layout is someone's edit.
FileForm trainer_state_form(const FileBytes& file) {
  const auto tail = file.last(64);
  const auto end = trim(tail);
  if (!end.ends_with('}')) return FileForm::torn;
  return end.ends_with("  }") && file.at(0, 4) == "{\n  " ? FileForm::torn : FileForm::whole;
}

FileForm form_of(std::string_view name, const FileBytes& file) {
  // It holds one archive for each tensor, and only the folder's .metadata tells how many.
  if (name.ends_with(".distcp")) return FileForm::silent;
  if (base_name(name) == "trainer_state.json") return trainer_state_form(file);
  const auto head = file.at(0, 10);
  if (head.empty()) return has_checkpoint_suffix(name) ? FileForm::torn : FileForm::silent;
  if (head.starts_with("PK\3\4")) return zip_form(file);
  if (head.starts_with("ddp-ckpt")) return ddp_form(file);
  if (head.size() < 10) return name.ends_with(".safetensors") ? FileForm::torn : FileForm::silent;
  if (head.ends_with("{\"") && little_endian(head.substr(0, 8)) <= kLongestHeader && name.ends_with(".safetensors"))
    return safetensors_form(file);
  return FileForm::silent;
}

}  // namespace

FileForm read_file_form(std::string_view name, std::istream& file, std::uint64_t size) {
  try {
    return form_of(name, FileBytes(file, size));
  } catch (const Unreadable&) {
    return FileForm::silent;
  }
}

bool has_checkpoint_suffix(std::string_view name) {
  if (is_draft_name(name)) name = name.substr(0, name.rfind('.'));
  return std::ranges::any_of(kCheckpointSuffixes, [&](auto suffix) { return name.ends_with(suffix); });
}

bool is_draft_name(std::string_view name) {
  return std::ranges::any_of(kDraftSuffixes, [&](auto suffix) { return name.ends_with(suffix); });
}

}  // namespace ddp::launcher
