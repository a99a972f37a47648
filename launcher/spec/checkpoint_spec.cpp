#include "launcher/spec/checkpoint_spec.hpp"

#include <fnmatch.h>

#include <stdexcept>

#include "base/text.hpp"

namespace ddp::launcher {

constexpr const char* kWildcards = "*?[";

CheckpointPattern CheckpointPattern::parse(std::string_view text) {
  if (contains(text, "**")) throw std::invalid_argument("has **; write one * for each level of folders");
  if (contains(text, "{"))
    throw std::invalid_argument("has braces, which are not expanded; write * for the part that changes");
  while (text.ends_with('/')) text.remove_suffix(1);
  const auto cut = text.rfind('/', text.find_first_of(kWildcards)) + 1;
  auto parts = split(text.substr(cut), '/');
  std::erase(parts, "");
  bool is_name = !parts.empty();
  for (const auto& part : parts) is_name = is_name && part != "." && part != "..";
  if (!is_name) throw std::invalid_argument("names no checkpoint; write a pattern such as 'out/step-*.pt'");
  return {std::string(text.substr(0, cut)), join(parts, "/")};
}

bool CheckpointPattern::has_wildcard() const { return names.find_first_of(kWildcards) != std::string::npos; }

std::optional<std::string> CheckpointPattern::checkpoint_of(std::string_view path) const {
  auto parts = split(path, '/');
  parts.resize(std::min(parts.size(), split(names, '/').size()));
  auto name = join(parts, "/");
  if (::fnmatch(names.c_str(), name.c_str(), FNM_PATHNAME | FNM_PERIOD | FNM_NOESCAPE) != 0) return std::nullopt;
  return name;
}

std::vector<std::string> CheckpointSpec::resume_arguments(const std::string& path) const {
  auto words = resume_with;
  for (auto& word : words) {
    for (auto at = word.find(kCheckpointMacro); at != std::string::npos;
         at = word.find(kCheckpointMacro, at + path.size()))
      word.replace(at, kCheckpointMacro.size(), path);
  }
  return words;
}

std::vector<std::string> split_words(std::string_view text) {
  std::vector<std::string> words;
  bool is_in_word = false;
  bool is_escaped = false;
  char quote = 0;
  for (const char letter : text) {
    if (quote == 0 && !is_escaped && contains(" \t\r\n", {&letter, 1})) {
      is_in_word = false;
      continue;
    }
    if (!is_in_word) words.emplace_back();
    is_in_word = true;
    if (is_escaped) {
      is_escaped = false;
      words.back() += letter;
    } else if (letter == '\\' && quote != '\'') {
      is_escaped = true;
    } else if (quote == 0 && (letter == '\'' || letter == '"')) {
      quote = letter;
    } else if (quote != 0 && letter == quote) {
      quote = 0;
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0) throw std::invalid_argument(fmt::format("has a {} that is not closed", quote));
  if (is_escaped) throw std::invalid_argument("ends in a backslash");
  return words;
}

}  // namespace ddp::launcher
