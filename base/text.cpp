#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <system_error>

namespace ddp {
namespace {

bool is_digit(char character) { return character >= '0' && character <= '9'; }

/// Removes the leading run of digits from `text` and returns it without leading zeros.
std::string_view take_number(std::string_view& text) {
  const auto length = std::min(text.find_first_not_of("0123456789"), text.size());
  auto digits = text.substr(0, length);
  text.remove_prefix(length);
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

}  // namespace

void detail::append(std::string& out, std::string_view text) { out += text; }
void detail::append(std::string& out, char character) { out += character; }

void detail::append(std::string& out, Duration duration) {
  const auto milliseconds = std::chrono::round<std::chrono::milliseconds>(duration).count();
  if (milliseconds < 1000) {
    out += std::to_string(milliseconds) + " ms";
    return;
  }
  const auto tenths = (milliseconds + 50) / 100;
  out += std::to_string(tenths / 10);
  if (tenths % 10 != 0 && tenths < 1000) out += "." + std::to_string(tenths % 10);
  out += " s";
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
  std::string out;
  for (const auto& piece : pieces) {
    if (&piece != pieces.data()) out += separator;
    out += piece;
  }
  return out;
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

std::string count_of(long long count, std::string_view noun) { return concat(count, ' ', noun, count == 1 ? "" : "s"); }

std::string format_ranges(std::vector<int> numbers) {
  std::sort(numbers.begin(), numbers.end());
  std::vector<std::string> runs;
  for (std::size_t first = 0; first < numbers.size();) {
    auto last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? concat(numbers[first]) : concat(numbers[first], '-', numbers[last]));
    first = last + 1;
  }
  return join(runs, ", ");
}

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr std::size_t kLongestList = 40;
  const auto list = format_ranges(ranks);
  if (list.size() <= kLongestList) return concat(ranks.size() == 1 ? "rank " : "ranks ", list);
  return concat(ranks.size(), " ranks (", list.substr(0, list.rfind(',', kLongestList / 2)), ", ...)");
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  std::string_view units = "KMGTPE";
  for (; bytes >= 1024 * 1024; bytes /= 1024) units.remove_prefix(1);
  const auto tenths = (bytes * 10 + 512) / 1024;
  return concat(tenths / 10, tenths < 1000 && tenths % 10 != 0 ? concat('.', tenths % 10) : "", ' ', units[0], "iB");
}

std::string format_number(double value, int digits) {
  std::array<char, 40> text{};
  return {text.data(),
          std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::general, digits).ptr};
}

std::string printable(std::string text) {
  const auto is_control = [](unsigned char byte) {
    return (byte < ' ' && byte != '\n' && byte != '\t') || byte == 127;
  };
  std::replace_if(text.begin(), text.end(), is_control, '?');
  return text;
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

}  // namespace ddp
