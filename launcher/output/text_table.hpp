#pragma once

// Tables for a terminal. Pure.

#include <string>
#include <vector>

namespace ddp::launcher {

using TextRow = std::vector<std::string>;

/// The number of its characters.
std::size_t columns(std::string_view text);

/// As one printable line of at most `width` columns, which ends in ~ if it was cut.
std::string clip(std::string text, std::size_t width);

/// The first row is the heading. Columns with nothing in them are left out.
std::string text_table(const std::vector<TextRow>& rows, std::size_t width);

}  // namespace ddp::launcher
