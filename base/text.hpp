#pragma once

// Of fmt, other files use only fmt::format(). Its code is compiled once, in text.cpp, since that takes seconds.

#include <fmt/core.h>
#if FMT_VERSION >= 110000
#include <fmt/format.h>  // fmt::format() has moved here.
#endif

#include <charconv>
#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/time.hpp"

namespace ddp {

/// "250 ms", "1.5 s". It is no fmt::formatter, which could replace the one in a program that links the library.
std::string format_duration(Duration duration);

/// The pieces between separators. Empty text has no pieces.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
/// The first `most` names, and how many are left out: "a, b and 5 more". `total` counts any that are not in `names`.
std::string list_some(std::vector<std::string> names, std::size_t most, std::size_t total = 0);
/// Into lines of at most `width` bytes, except for longer words.
std::vector<std::string> wrap(std::string_view text, std::size_t width);
std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);

/// "1 worker", "2 workers".
std::string count_of(long long count, std::string_view noun);

/// Ascending numbers as "0-1, 3, 5-7".
std::string format_ranges(std::vector<int> numbers);

/// "rank 2" or "ranks 0-1, 3". A long list is cut short: "500 ranks (0, 2, 4, ...)".
std::string name_ranks(const std::vector<int>& ranks);

/// "512 B", "64 MiB", "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);

inline bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }
/// The longest start of `text` that has at most that many bytes and does not end inside a UTF-8 character.
std::string_view clip_utf8(std::string_view text, std::size_t bytes);

/// With '?' for each control character but tabs and newlines, so that it cannot steer a terminal.
std::string printable(std::string text);

/// With \r, \t or \x1b for each control character but newlines, for a message about those very characters.
std::string escaped(std::string_view text);

/// As one word for a POSIX shell.
std::string single_quoted(std::string_view text);

/// What follows the last slash.
inline std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// What follows the first `start`, up to any of `ends` or the line's end. Empty if there is no `start`.
std::string_view text_after(std::string_view text, std::string_view start, std::string_view ends);

/// Orders runs of digits by value, so that node7 comes before node66.
bool natural_less(std::string_view left, std::string_view right);

/// FNV-1a: the same on every machine and in every release.
std::uint64_t stable_hash(std::string_view text);

/// strerror, safe on any thread.
std::string error_text(int error_number);
/// Throws std::system_error for errno. Its text starts with `what`, if that is given.
[[noreturn]] void throw_errno(const char* what = nullptr);

/// Cuts a stream of bytes into lines, and keeps only the first `limit` bytes of each.
class LineSplitter {
 public:
  LineSplitter(std::size_t limit, std::function<void(std::string_view)> on_line)
      : limit_(limit), on_line_(std::move(on_line)) {}

  void feed(std::string_view bytes);
  /// Passes on a last line that has no newline.
  void finish() {
    if (!line_.empty()) feed("\n");
  }

 private:
  std::size_t limit_;
  std::function<void(std::string_view)> on_line_;
  std::string line_;
};

/// The number that is the whole of `text`, if it is one and fits.
template <std::integral Number>
std::optional<Number> parse_integer(std::string_view text, int base = 10) {
  Number value{};
  const char* first = text.data();
  const char* last = first + text.size();
  const auto [end, error] = std::from_chars(first, last, value, base);
  if (error != std::errc{} || end != last) return std::nullopt;
  return value;
}

/// Lower-case hexadecimal digits from the kernel's generator.
std::string random_name(std::size_t length);

}  // namespace ddp
