#include "launcher/doctor/check.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "launcher/diagnosis/stderr_tail.hpp"

namespace ddp::launcher {
namespace {

constexpr std::array<std::string_view, 4> kLevels = {"fact", "ok", "warning", "PROBLEM"};
constexpr std::size_t kLevelWidth = 9;
constexpr std::size_t kIndent = 24;
constexpr std::size_t kWidth = 80;

std::string one_line(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter == '\t' || letter == '\n'; }, ' ');
  return printable(std::move(text));
}

std::string paragraph(std::string start, const std::string& text) {
  start.resize(std::max(start.size() + 1, kIndent), ' ');
  return fmt::format("{}{}\n", start, join(wrap(one_line(text), kWidth - kIndent), '\n' + std::string(kIndent, ' ')));
}

}  // namespace

std::string encode_checks(const Checks& checks) {
  std::string lines;
  for (const auto& [level, subject, text, fix] : checks)
    lines += fmt::format("{}\t{}\t{}\t{}\n", kLevels.at(static_cast<std::size_t>(level)), subject, one_line(text),
                         one_line(fix));
  return lines;
}

Checks decode_checks(std::string_view text) {
  Checks checks;
  for (const auto& line : split(text, '\n')) {
    const auto fields = split(line, '\t');
    const auto* level = fields.size() == 4 ? std::ranges::find(kLevels, fields[0]) : kLevels.end();
    if (level != kLevels.end())
      checks.push_back({static_cast<Check::Level>(level - kLevels.begin()), fields[1], fields[2], fields[3]});
  }
  return checks;
}

std::string checks_text(const Checks& checks) {
  std::string lines;
  for (const auto& [level, subject, text, fix] : checks) {
    if (level == Check::Level::fact) continue;
    const auto start = fmt::format("{:{}}{}", kLevels.at(static_cast<std::size_t>(level)), kLevelWidth, subject);
    lines += paragraph(start, text) + (fix.empty() ? "" : paragraph("", fmt::format("Fix: {}.", fix)));
  }
  return lines;
}

bool has_problem(const Checks& checks) { return std::ranges::count(checks, Check::Level::problem, &Check::level) != 0; }

std::string text_of(const Checks& checks, std::string_view subject) {
  const auto check = std::ranges::find(checks, subject, &Check::subject);
  return check == checks.end() ? "" : check->text;
}

int gpu_count(const Checks& checks) { return parse_integer<int>(text_of(checks, kGpuCount)).value_or(0); }

std::string why_it_failed(const Subprocess::Result& result, Duration allowed) {
  if (!result.status) return fmt::format("it did not finish within {}", format_duration(allowed));
  const auto line = last_line(result.err);
  return line.empty() ? fmt::format("it ended with status {}", result.status->shell_status()) : line;
}

}  // namespace ddp::launcher
