#include "launcher/history/json_leaves.hpp"

#include <array>
#include <cmath>

#include "base/json.hpp"
#include "base/text.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kDeepestLeaf = 8;

bool is_json_blank(char letter) { return letter == ' ' || letter == '\n' || letter == '\t' || letter == '\r'; }

/// Of a number, true, false or null.
bool is_word_letter(char letter) {
  return (letter >= '0' && letter <= '9') || (letter >= 'a' && letter <= 'z') || letter == '.' || letter == '-' ||
         letter == '+' || letter == 'E';
}

class LeafWalker {
 public:
  LeafWalker(std::string_view text, const std::function<void(JsonPath, JsonLeaf)>& take) : rest_(text), take_(take) {}

  bool whole_object() {
    if (!skip('{') || !members(0, false)) return false;
    skip_blanks();
    return rest_.empty();
  }

 private:
  bool value(std::size_t depth) {
    if (skip('{')) return members(depth, false);
    if (skip('[')) return members(depth, true);
    const auto source = rest_.starts_with('"') ? take_string() : take_while(is_word_letter);
    if (source.empty()) return false;
    take_({path_.data(), depth}, {source});
    return true;
  }

  /// What follows an opening bracket, with the closing one.
  bool members(std::size_t depth, bool is_array) {
    if (depth == kDeepestLeaf) return false;
    const char closing = is_array ? ']' : '}';
    if (skip(closing)) return true;
    for (path_[depth] = {.is_array = is_array};; ++path_[depth].index) {
      if (!is_array && !key(depth)) return false;
      if (!value(depth + 1)) return false;
      if (!skip(',')) return skip(closing);
    }
  }

  bool key(std::size_t depth) {
    skip_blanks();
    const auto source = take_string();
    if (source.empty()) return false;
    path_[depth].key = source.substr(1, source.size() - 2);
    if (contains(source, "\\")) {
      unescaped_keys_[depth] = JsonLeaf{source}.text();
      path_[depth].key = unescaped_keys_[depth];
    }
    return skip(':');
  }

  /// With its quotes. Empty if no whole string comes next.
  std::string_view take_string() {
    if (!rest_.starts_with('"')) return {};
    std::size_t end = 1;
    while (end < rest_.size() && rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
    return end < rest_.size() ? take(end + 1) : std::string_view();
  }

  template <class Belongs>
  std::string_view take_while(Belongs belongs) {
    std::size_t end = 0;
    while (end < rest_.size() && belongs(rest_[end])) ++end;
    return take(end);
  }

  std::string_view take(std::size_t size) {
    const auto taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  void skip_blanks() { take_while(is_json_blank); }

  /// Whether that mark came next.
  bool skip(char mark) {
    skip_blanks();
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view rest_;
  const std::function<void(JsonPath, JsonLeaf)>& take_;
  std::array<JsonLevel, kDeepestLeaf> path_;
  std::array<std::string, kDeepestLeaf> unescaped_keys_;
};

}  // namespace

std::optional<double> JsonLeaf::number() const {
  double value = 0;
  const auto [end, error] = std::from_chars(source.begin(), source.end(), value);
  return error == std::errc{} && end == source.end() && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

std::optional<std::int64_t> JsonLeaf::integer() const { return parse_integer<std::int64_t>(source); }

std::string JsonLeaf::text() const {
  const auto value = nlohmann::json::parse(source, nullptr, false);
  return value.is_string() ? value.get<std::string>() : "";
}

bool for_each_leaf(std::string_view text, const std::function<void(JsonPath, JsonLeaf)>& take) {
  return LeafWalker(text, take).whole_object();
}

}  // namespace ddp::launcher
