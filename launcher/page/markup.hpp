#pragma once

// HTML in which nobody can forget to escape: only a format in our source can make an element.

#include <type_traits>

#include "base/text.hpp"

namespace ddp::launcher {

struct Markup {
  std::string source;

  bool empty() const { return source.empty(); }
  Markup& operator+=(const Markup& more) {
    source += more.source;
    return *this;
  }
};

/// Fit for an element's content and for a quoted attribute.
std::string html_escaped(std::string_view text);

template <class Value>
auto markup_argument(const Value& value) {
  if constexpr (std::is_same_v<Value, Markup>) {
    return std::string_view(value.source);
  } else if constexpr (std::is_arithmetic_v<Value>) {
    return value;
  } else {
    return html_escaped(value);
  }
}

/// As fmt::format, but every text is escaped.
template <class... Args>
Markup html(fmt::format_string<decltype(markup_argument(std::declval<const Args&>()))...> format, const Args&... args) {
  return {fmt::format(format, markup_argument(args)...)};
}

}  // namespace ddp::launcher
