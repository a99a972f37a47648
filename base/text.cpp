#include "base/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/random.h>

#include <algorithm>

namespace ddp {
namespace {

/// fmt::format() calls this in every file, so it must not be inlined away here.
[[gnu::used]] constexpr std::string (*kKeepFormatter)(fmt::string_view, fmt::format_args) = fmt::vformat;

bool is_digit(char character) { return character >= '0' && character <= '9'; }

/// Removes the leading run of digits from `text` and returns it without leading zeros.
std::string_view take_number(std::string_view& text) {
  const auto length = std::min(text.find_first_not_of("0123456789"), text.size());
  auto digits = text.substr(0, length);
  text.remove_prefix(length);
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

/// "1.5", but "2" and "100".
std::string with_tenths(long long tenths) {
  return tenths % 10 == 0 || tenths >= 1000 ? std::to_string(tenths / 10)
                                            : fmt::format("{}.{}", tenths / 10, tenths % 10);
}

}  // namespace

std::string format_duration(Duration duration) {
  const auto milliseconds = std::chrono::round<std::chrono::milliseconds>(duration).count();
  if (milliseconds < 1000) return fmt::format("{} ms", milliseconds);
  return with_tenths((milliseconds + 50) / 100) + " s";
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  if (text.empty()) return pieces;
  for (auto end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.emplace_back(text);
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  return fmt::to_string(fmt::join(pieces, separator));
}

std::string list_some(std::vector<std::string> names, std::size_t most, std::size_t total) {
  total = std::max(total, names.size());
  names.resize(std::min(total, most));
  return join(names, ", ") + (total > most ? fmt::format(" and {} more", total - most) : "");
}

std::vector<std::string> wrap(std::string_view text, std::size_t width) {
  std::vector<std::string> lines;
  for (const auto& word : split(text, ' ')) {
    if (!lines.empty() && lines.back().size() + 1 + word.size() <= width) {
      lines.back() += ' ' + word;
    } else {
      lines.push_back(word);
    }
  }
  return lines;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  const auto first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlank) - first + 1);
}

std::string to_lower(std::string_view text) {
  std::string out(text);
  for (char& character : out) {
    if (character >= 'A' && character <= 'Z') character = static_cast<char>(character - 'A' + 'a');
  }
  return out;
}

std::string count_of(long long count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_ranges(std::vector<int> numbers) {
  std::sort(numbers.begin(), numbers.end());
  std::vector<std::string> runs;
  for (std::size_t first = 0; first < numbers.size();) {
    auto last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
    first = last + 1;
  }
  return join(runs, ", ");
}

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr std::size_t kLongestList = 40;
  const auto list = format_ranges(ranks);
  if (list.size() <= kLongestList) return fmt::format("{}{}", ranks.size() == 1 ? "rank " : "ranks ", list);
  return fmt::format("{} ranks ({}, ...)", ranks.size(), list.substr(0, list.rfind(',', kLongestList / 2)));
}

std::string_view text_after(std::string_view text, std::string_view start, std::string_view ends) {
  const auto position = text.find(start);
  if (position == std::string_view::npos) return {};
  text.remove_prefix(position + start.size());
  return text.substr(0, std::min(text.find_first_of(ends), text.find('\n')));
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  std::string_view units = "KMGTPE";
  for (; bytes >= 1024 * 1024; bytes /= 1024) units.remove_prefix(1);
  return fmt::format("{} {}iB", with_tenths(static_cast<long long>(bytes * 10 + 512) / 1024), units[0]);
}

std::string_view clip_utf8(std::string_view text, std::size_t bytes) {
  while (bytes > 0 && bytes < text.size() && !starts_character(text[bytes])) --bytes;
  return text.substr(0, bytes);
}

std::string single_quoted(std::string_view text) { return fmt::format("'{}'", join(split(text, '\''), R"('\'')")); }

std::string printable(std::string text) {
  const auto is_control = [](unsigned char byte) {
    return (byte < ' ' && byte != '\n' && byte != '\t') || byte == 127;
  };
  std::replace_if(text.begin(), text.end(), is_control, '?');
  return text;
}

std::string escaped(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (letter == '\r' || letter == '\t') {
      shown += letter == '\r' ? "\\r" : "\\t";
    } else if ((byte < ' ' && letter != '\n') || byte == 127) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += letter;
    }
  }
  return shown;
}

bool natural_less(std::string_view left, std::string_view right) {
  while (!left.empty() && !right.empty()) {
    if (is_digit(left.front()) && is_digit(right.front())) {
      const auto left_number = take_number(left);
      const auto right_number = take_number(right);
      if (left_number.size() != right_number.size()) return left_number.size() < right_number.size();
      if (left_number != right_number) return left_number < right_number;
    } else {
      if (left.front() != right.front()) return left.front() < right.front();
      left.remove_prefix(1);
      right.remove_prefix(1);
    }
  }
  return left.empty() && !right.empty();
}

std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char character : text) hash = (hash ^ static_cast<unsigned char>(character)) * 0x100000001b3;
  return hash;
}

std::string error_text(int error_number) { return std::generic_category().message(error_number); }

void throw_errno(const char* what) {
  const std::error_code error(errno, std::generic_category());
  throw what != nullptr ? std::system_error(error, what) : std::system_error(error);
}

void LineSplitter::feed(std::string_view bytes) {
  while (true) {
    const auto end = bytes.find('\n');
    line_ += bytes.substr(0, std::min(end, limit_ - line_.size()));
    if (end == std::string_view::npos) return;
    bytes.remove_prefix(end + 1);
    on_line_(line_);
    line_.clear();
  }
}

std::string random_name(std::size_t length) {
  std::string name(length, '\0');
  if (::getrandom(name.data(), length, 0) != std::ssize(name)) throw_errno("cannot get random bytes");
  for (char& digit : name) digit = "0123456789abcdef"[digit & 0xf];
  return name;
}

}  // namespace ddp
