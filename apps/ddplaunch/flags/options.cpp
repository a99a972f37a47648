#include "apps/ddplaunch/flags/options.hpp"

#include <algorithm>
#include <array>
#include <cassert>
#include <csignal>
#include <numeric>

namespace ddp::cli {

namespace {

/// Names and free texts, for which torchrun takes nothing to mean the default.
bool may_be_empty(const Flag& flag) {
  constexpr std::array<std::string_view, 11> kStrict = {
      "PATTERN", "[ADDR:]PORT", "MIB", "PATH", "N", "N[:MAX]", "PORT", "DURATION", "RANK", "LIST", "HOST[:N],..."};
  return flag.choices().empty() && std::ranges::count(kStrict, flag.value) == 0;
}

std::optional<double> seconds_in_unit(std::string_view unit) {
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>(
      {{"ms", 0.001}, {"s", 1}, {"sec", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}});
  const auto* found = std::ranges::find(kUnits, unit, &std::pair<std::string_view, double>::first);
  return found == kUnits.end() ? std::nullopt : std::optional(found->second);
}

std::optional<double> parse_seconds(std::string_view text) {
  std::optional<double> total;
  while (!text.empty()) {
    double number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error != std::errc{} || !(number >= 0)) return std::nullopt;
    text.remove_prefix(static_cast<std::size_t>(end - text.begin()));
    if (text.empty() && !total) return number;
    const auto unit = text.substr(0, text.find_first_of("0123456789"));
    const auto factor = seconds_in_unit(trim(unit));
    if (!factor) return std::nullopt;
    total = total.value_or(0) + number * *factor;
    text.remove_prefix(unit.size());
  }
  return total;
}

}  // namespace

Setting Setting::unquoted() const {
  const auto first = std::min(text.find_first_not_of("'\""), text.size());
  return part(std::string_view(text).substr(first, text.find_last_not_of("'\"") + 1 - first));
}

Setting Setting::part(std::string_view piece) const { return {std::string(trim(piece)), source}; }

std::vector<Setting> Setting::items() const {
  std::vector<Setting> found;
  for (const auto& piece : split(text, ',')) {
    if (!trim(piece).empty()) found.push_back(part(piece));
  }
  return found;
}

int Setting::integer(int least, int most) const {
  const auto number = parse_integer<int>(trim(text));
  if (!number || *number < least || *number > most) {
    const bool bounded = most < std::numeric_limits<int>::max();
    reject("is not a whole number {}",
           bounded ? fmt::format("from {} to {}", least, most) : fmt::format("of at least {}", least));
  }
  return *number;
}

std::vector<int> Setting::range(int least, int most) const {
  const auto dash = text.find('-', 1);
  const int first = part(text.substr(0, dash)).integer(least, most);
  const int last = dash == std::string::npos ? first : part(text.substr(dash + 1)).integer(first, most);
  std::vector<int> numbers(static_cast<std::size_t>(last - first) + 1);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Duration Setting::duration() const {
  // People write huge numbers to mean "for ever", which must not overflow a deadline.
  constexpr double kLongest = 365.0 * 24 * 3600;
  const auto value = parse_seconds(trim(text));
  if (!value) reject("is not a number of seconds, or a duration such as 90s, 10m, 1h30m or 2d");
  return std::chrono::round<Duration>(std::chrono::duration<double>(std::min(*value, kLongest)));
}

std::size_t Setting::mebibytes() const { return static_cast<std::size_t>(integer(1)) << 20; }

launcher::ListenPort Setting::listen_port(int least) const {
  const auto colon = text.rfind(':');
  if (colon == std::string::npos && contains(text, ".")) reject("lacks a port; write ADDR:PORT");
  launcher::ListenPort place{.port = static_cast<std::uint16_t>(part(text.substr(colon + 1)).integer(least, 65535))};
  if (colon == std::string::npos) return place;
  auto host = text.substr(0, colon);
  std::erase_if(host, [](char letter) { return letter == '[' || letter == ']'; });
  place.address = net::Address::parse(host == "localhost" ? "127.0.0.1" : host);
  if (!place.address) reject("is not a port, or a numeric address of this node and a port, as in 127.0.0.1:9400");
  return place;
}

bool Setting::boolean() const {
  const auto word = to_lower(trim(text));
  if (const auto number = parse_integer<int>(word)) return *number != 0;
  if (word == "true" || word == "t" || word == "yes" || word == "y") return true;
  if (word == "false" || word == "f" || word == "no" || word == "n") return false;
  reject("is neither 1 nor 0");
}

int Setting::signal() const {
  const auto word = to_lower(trim(text));
  for (int number = 1; number <= SIGSYS; ++number) {
    if (const auto name = to_lower(signal_name(number)); word == name || "sig" + word == name) return number;
  }
  reject("is not the name of a signal, such as SIGTERM");
}

Options::Options(const std::map<std::string, std::string>& given, std::vector<std::string> program,
                 const Environment& environment, Mistakes mistakes)
    : program_(std::move(program)), mistakes_(std::move(mistakes)) {
  for (const Flag& flag : flags()) {
    Setting setting;
    if (const auto found = given.find(std::string(flag.name)); found != given.end()) {
      setting = {found->second, fmt::format("--{}", flag.name)};
    } else if (flag.name != "help" && flag.name != "version") {
      setting = {environment.get(flag.variable()).value_or(""), flag.variable()};
    }
    if (setting.text.empty() && setting.source != "--role") {
      if (!setting.source.starts_with("--")) continue;
      if (!may_be_empty(flag)) throw launcher::LaunchError("{}", flag.explain_empty());
      if (flag.name == "master-addr") mistakes_.push_back(flag.explain_empty() + '.');
      continue;
    }
    if (const auto choices = flag.choices(); !choices.empty() && std::ranges::count(choices, setting.text) == 0) {
      setting.reject("is not one of {}", join(choices, ", "));
    }
    settings_.emplace(flag.name, std::move(setting));
  }
}

std::optional<Setting> Options::get(std::string_view flag) const {
  assert(find_flag(flag) != nullptr);
  const auto found = settings_.find(flag);
  return found == settings_.end() ? std::nullopt : std::optional(found->second);
}

bool Options::is_on(std::string_view flag) const {
  const auto setting = get(flag);
  return setting && setting->boolean();
}

}  // namespace ddp::cli
