#include "base/files.hpp"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/text.hpp"
#include "base/unique_fd.hpp"

namespace ddp {

int read_pieces(int fd, const std::function<void(std::string_view)>& take) {
  std::array<char, 16384> buffer;
  while (true) {
    const ssize_t size = ::read(fd, buffer.data(), buffer.size());
    if (size <= 0) return size < 0 ? errno : 0;
    take({buffer.data(), static_cast<std::size_t>(size)});
  }
}

std::string read_all(int fd, std::size_t limit) {
  std::string text;
  const int error = read_pieces(fd, [&](std::string_view piece) {
    text += piece;
    if (text.size() > limit) throw std::system_error(EFBIG, std::generic_category());
  });
  if (error != 0) throw std::system_error(error, std::generic_category());
  return text;
}

void read_file_pieces(const std::string& path, const std::function<void(std::string_view)>& take) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  read_pieces(file.get(), take);
}

std::string read_file(const std::string& path) {
  std::string text;
  read_file_pieces(path, [&](std::string_view piece) { text += piece; });
  return text;
}

std::string read_link(const std::string& path) {
  std::array<char, 4096> buffer;
  return {buffer.data(),
          static_cast<std::size_t>(std::max<ssize_t>(::readlink(path.c_str(), buffer.data(), buffer.size()), 0))};
}

std::vector<int> numbered_entries(const std::string& folder) {
  std::vector<int> numbers;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder.c_str()), ::closedir);
  while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
    if (const auto number = parse_integer<int>(entry->d_name)) numbers.push_back(*number);
  }
  return numbers;
}

std::string value_after(std::string_view text, std::string_view key) {
  const auto start = text.starts_with(key) ? 0 : text.find(fmt::format("\n{}", key));
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + key.size() + (text[start] == '\n' ? 1 : 0));
  return std::string(trim(text.substr(0, text.find('\n'))));
}

}  // namespace ddp
