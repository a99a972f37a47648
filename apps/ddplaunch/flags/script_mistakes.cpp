#include "apps/ddplaunch/flags/script_mistakes.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include "launcher/checkpoints/order.hpp"

namespace ddp::cli {
namespace {

constexpr std::size_t kLongestQuote = 80;
constexpr std::string_view kNoBreakSpace = "\u00a0";

std::string quoted_word(std::string_view word) { return fmt::format("'{}'", escaped(clip_utf8(word, kLongestQuote))); }

bool has_windows_line_end(const std::string& word) { return word.ends_with('\r'); }

/// Free text may start with a dash too, but it has spaces.
bool has_pasted_dash(const std::string& word) {
  constexpr std::array<std::string_view, 5> kDashes = {"\u2013", "\u2014", "\u2010", "\u2011", "\u2212"};
  const auto rest = std::string_view(word).substr(word.starts_with('-') ? 1 : 0);
  return !contains(word, " ") && std::ranges::any_of(kDashes, [&](std::string_view dash) {
    return rest.starts_with(dash) && std::ranges::any_of(rest, [](unsigned char each) { return std::isalpha(each); });
  });
}

bool has_pasted_space(const std::string& word) {
  return !contains(word, " ") &&
         (word.starts_with(kNoBreakSpace) || (word.starts_with('-') && contains(word, kNoBreakSpace)));
}

/// The backslash then escapes the space, and not the end of the line.
bool starts_after_backslash(const std::string& word) { return word == " #" || word.starts_with(" --"); }
bool ends_after_backslash(const std::string& word) {
  return !word.empty() && word.find_first_of(" \t\n") == word.size() - 1 && !word.ends_with('\n');
}

bool is_program_file(const std::string& word) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(word, ignored) &&
         (word.ends_with(".py") || (contains(word, "/") && ::access(word.c_str(), X_OK) == 0));
}

}  // namespace

Mistakes find_damaged_words(const std::vector<std::string>& words) {
  Mistakes mistakes;
  const auto note_first = [&](bool (*is_damaged)(const std::string&), std::string_view what) {
    if (const auto word = std::ranges::find_if(words, is_damaged); word != words.end())
      mistakes.push_back(fmt::format("the argument {} {}", quoted_word(*word), what));
  };
  note_first(has_windows_line_end,
             "ends in a carriage return, so the job script has Windows line ends (CRLF). Run dos2unix on it.");
  note_first(has_pasted_dash,
             "starts with a typographic dash, such as an en-dash pasted from a document. Type -- in its place.");
  note_first(has_pasted_space, "has a no-break space, as if pasted from a web page. Type a space in its place.");
  note_first(starts_after_backslash, "starts with a space that follows a backslash. End the line at the backslash.");
  if (!words.empty() && ends_after_backslash(words.back())) {
    mistakes.push_back(fmt::format(
        "the last argument, {}, {} a space. A space after a backslash ends the command there, so remove it.",
        quoted_word(words.back()), words.back().size() == 1 ? "is only" : "ends in"));
  }
  return mistakes;
}

void check_for_swallowed_program(const Flag& flag, const std::string& value, std::span<const std::string> later_words,
                                 Mistakes& mistakes) {
  const bool is_file = flag.value != "PATH" && flag.value != "PATTERN" && is_program_file(value);
  // A job may well be named after its script.
  if ((!is_file && !value.ends_with(".py") && value != "-m") || std::ranges::count(later_words, value) != 0) return;
  auto text =
      fmt::format("--{} took {} as its value, so its own is missing, as an unset shell variable would leave it.",
                  flag.name, quoted_word(value));
  constexpr std::array<std::string_view, 4> kFreeTexts = {"ID", "NAME", "TEXT", "TEXTS"};
  if (is_file && std::ranges::count(kFreeTexts, flag.value) == 0)
    throw launcher::LaunchError("{} It takes {}.", text, flag.value);
  mistakes.push_back(std::move(text));
}

void check_for_expanded_pattern(const Flag& flag, const std::string& value, std::span<const std::string> later_words) {
  if (later_words.empty() || later_words.front() == value) return;
  if (launcher::without_numbers(later_words.front()) != launcher::without_numbers(value)) return;
  throw launcher::LaunchError(
      "--{} is followed by {} and {}, as if the shell had expanded its pattern. Put the pattern in quotes.", flag.name,
      quoted_word(value), quoted_word(later_words.front()));
}

}  // namespace ddp::cli
