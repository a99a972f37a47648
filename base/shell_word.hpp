#pragma once

#include <algorithm>
#include <cctype>

#include "base/text.hpp"

namespace ddp {

/// As one word for a POSIX shell, with quotes only if it needs them.
inline std::string shell_quoted(const std::string& word) {
  const auto plain = [](unsigned char each) {
    return std::isalnum(each) != 0 ||
           std::string_view("_-+=.,:/@%").find(static_cast<char>(each)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  return single_quoted(word);
}

}  // namespace ddp
