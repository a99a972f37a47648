#pragma once

// Files that are written or read in pieces. Everything here throws std::system_error.

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "base/unique_fd.hpp"

namespace ddp::detail {

/// Whatever happens, even a crash or a power cut, the file is either as it was or holds all that was written.
class FileReplacement {
 public:
  explicit FileReplacement(std::filesystem::path file);
  FileReplacement(FileReplacement&&) = delete;
  ~FileReplacement();

  void write(std::string_view bytes);
  void commit();

 private:
  void open_named_draft();
  void name_draft();

  std::filesystem::path file_;
  std::filesystem::path folder_;
  std::string draft_name_;
  UniqueFd draft_;
  bool is_named_ = false;
};

class InputFile {
 public:
  /// Empty if there is no such file.
  static std::optional<InputFile> open(const std::filesystem::path& file);

  std::uint64_t size() const { return size_; }
  void read(std::uint64_t offset, std::span<char> bytes) const;

 private:
  UniqueFd file_;
  std::uint64_t size_ = 0;
};

}  // namespace ddp::detail
