#include "launcher/output/text_table.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ddp::launcher {

std::size_t columns(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, starts_character));
}

std::string clip(std::string text, std::size_t width) {
  std::ranges::replace_if(text, [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
  text = printable(std::move(text));
  if (columns(text) <= width) return text;
  // No character has more than four bytes.
  auto kept = clip_utf8(text, 4 * width);
  while (!kept.empty() && columns(kept) >= width) kept = clip_utf8(kept, kept.size() - 1);
  return fmt::format("{}~", kept);
}

std::string text_table(const std::vector<TextRow>& rows, std::size_t width) {
  std::vector<std::string> lines(rows.size());
  for (std::size_t column = 0; column < rows.front().size(); ++column) {
    if (std::all_of(rows.begin() + 1, rows.end(), [&](const TextRow& row) { return row[column].empty(); })) continue;
    std::size_t widest = 0;
    for (const auto& row : rows) widest = std::max(widest, columns(row[column]));
    for (std::size_t index = 0; index < rows.size(); ++index)
      lines[index] += rows[index][column] + std::string(widest + 1 - columns(rows[index][column]), ' ');
  }
  std::string text;
  for (const auto& line : lines) text += clip(line.substr(0, line.find_last_not_of(' ') + 1), width) + '\n';
  return text;
}

}  // namespace ddp::launcher
