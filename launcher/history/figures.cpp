#include "launcher/history/figures.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "base/shell_word.hpp"

namespace ddp::launcher {

std::string local_time(double time, const char* format) {
  const auto seconds = static_cast<std::time_t>(time);
  std::tm parts{};
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, ::localtime_r(&seconds, &parts))};
}

std::string span_text(double seconds) {
  if (seconds <= 0) return "0 s";
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", seconds * 1000);
  if (seconds < 59.95) return fmt::format("{:.3g} s", seconds);
  const auto whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

std::string share_text(double share) {
  if (share > 0 && share < 0.005) return "<1%";
  return fmt::format("{}%", std::min(std::llround(share * 100), share < 1 ? 99LL : 100LL));
}

std::string metric_text(std::optional<double> value) {
  if (!value) return "NaN/inf";
  const double size = std::abs(*value);
  return size >= 1000 && size < 1e9 ? fmt::format("{:.0f}", *value) : fmt::format("{:.4g}", *value);
}

std::string ledger_label(const std::string& key) { return key == "start_up" ? "start-up" : join(split(key, '_'), " "); }

std::string typed_command(const std::vector<std::string>& words) {
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shell_quoted);
  return join(quoted, " ");
}

bool is_shown_before(const std::string& left, const std::string& right) {
  const auto place = [](const std::string& name) {
    return name == "loss" ? 0 : contains(to_lower(name), "loss") ? 1 : 2;
  };
  return place(left) != place(right) ? place(left) < place(right) : natural_less(left, right);
}

std::vector<std::string> names_to_show(const LatestMetrics& metrics) {
  std::vector<std::string> names;
  names.reserve(metrics.size());
  for (const auto& [name, value] : metrics) names.push_back(name);
  std::ranges::stable_sort(names, is_shown_before);
  return names;
}

}  // namespace ddp::launcher
