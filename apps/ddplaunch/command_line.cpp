// The one file that compiles CLI11.

#include "apps/ddplaunch/command_line.hpp"

#include <CLI/CLI.hpp>

#include "apps/ddplaunch/flags/commands.hpp"

namespace ddp::cli {
namespace {

using launcher::LaunchError;

const Flag& long_flag(const std::string& typed) {
  auto name = typed.substr(2);
  std::ranges::replace(name, '_', '-');
  if (const Flag* exact = find_flag(name)) return *exact;

  std::vector<std::string> all;
  std::vector<std::string> completions;
  for (const Flag& flag : flags()) {
    all.emplace_back(flag.name);
    if (flag.origin == Flag::Origin::torchrun && flag.name.starts_with(name)) completions.emplace_back(flag.name);
  }
  if (completions.size() == 1) return *find_flag(completions.front());
  if (!completions.empty()) throw LaunchError("{} is ambiguous: it could be --{}", typed, join(completions, " or --"));
  const auto guess = closest_match(name, all);
  throw LaunchError(
      "unknown flag {}{}", typed,
      guess.empty() ? "; the program's own flags go after its name" : fmt::format("; did you mean --{}?", guess));
}

const Flag& short_flag(const std::string& typed) {
  const auto found = std::ranges::find(flags(), typed[1], &Flag::letter);
  // "-rdzv-id" is a slip, not -r with a value.
  const bool spelt_out = typed.size() > 3 && std::isalpha(static_cast<unsigned char>(typed[2])) != 0;
  if (found != flags().end() && !spelt_out) return *found;
  if (!spelt_out)
    throw LaunchError("unknown flag {}{}", typed,
                      typed == "-n" || typed == "-np" ? "; did you mean --nproc-per-node?" : "");
  throw LaunchError("unknown flag {}; did you mean --{}?", typed,
                    long_flag('-' + typed.substr(0, typed.find('='))).name);
}

/// Moves the launcher's own flags off the front of `rest`, and returns their values by full name. CLI11 knows neither
/// argparse's abbreviations nor where the program starts.
std::map<std::string, std::string> take_flags(std::span<const std::string>& rest, Mistakes& mistakes) {
  std::map<std::string, std::string> given;
  while (!rest.empty() && rest.front().size() > 1 && rest.front().starts_with('-')) {
    const std::string& typed = rest.front();
    rest = rest.subspan(1);
    if (typed == "--") break;
    const bool is_long = typed.starts_with("--");
    const auto name_end = is_long ? std::min(typed.find('='), typed.size()) : 2;
    const Flag& flag = is_long ? long_flag(typed.substr(0, name_end)) : short_flag(typed);
    std::string& value = given[std::string(flag.name)];
    const bool holds_flags = flag.value == "ARGS";
    if (flag.is_switch()) {
      if (name_end < typed.size()) throw LaunchError("--{} takes no value", flag.name);
      value = "true";
    } else if (name_end < typed.size()) {
      value = typed.substr(name_end + (typed[name_end] == '=' ? 1 : 0));
      if (value.starts_with("--") && !flag.value.starts_with("TEXT") && !holds_flags)
        mistakes.push_back(
            fmt::format("the value of --{} is itself a flag. Check the variable that gives it.", flag.name));
    } else {
      if (rest.empty() || (rest.front().starts_with("--") && !holds_flags))
        throw LaunchError("--{} needs a value, {}, which an unset shell variable may have left out", flag.name,
                          flag.value);
      value = rest.front();
      rest = rest.subspan(1);
      check_for_swallowed_program(flag, value, rest, mistakes);
      if (flag.value == "PATTERN") check_for_expanded_pattern(flag, value, rest);
    }
  }
  return given;
}

/// CLI11 would repeat an unknown flag's value, which may be a secret, and would take the next word for an empty one.
void check_flags(const Command& command, std::vector<std::string>& arguments) {
  for (auto& argument : arguments) {
    if (argument == "--") break;
    if (!argument.starts_with("--")) continue;
    const auto name_end = std::min(argument.find('='), argument.size());
    std::ranges::replace(std::span(argument).first(name_end), '_', '-');
    const auto name = argument.substr(2, name_end - 2);
    const auto flag = std::ranges::find(command.flags, name, &Flag::name);
    if (flag == command.flags.end()) throw LaunchError("unknown flag --{}; see `{} --help`", name, command.title());
    if (!flag->is_switch() && name_end + 1 == argument.size()) throw LaunchError("{}", flag->explain_empty());
  }
}

}  // namespace

Options parse_command_line(const std::vector<std::string>& arguments, const Environment& environment) {
  std::span<const std::string> rest = arguments;
  auto mistakes = find_damaged_words(arguments);
  return with_likely_causes(mistakes, [&] {
    const auto given = take_flags(rest, mistakes);
    return Options(given, {rest.begin(), rest.end()}, environment, mistakes);
  });
}

std::optional<std::string> CommandWords::get(std::string_view flag) const {
  return is_on(flag) ? std::optional(flags.at(flag)) : std::nullopt;
}

CommandWords parse_command(std::string_view name, std::vector<std::string> arguments) {
  const Command& command = command_named(name);
  CommandWords words;
  CLI::App app;
  app.set_help_flag();  // --help is in the table like any other.
  for (const Flag& flag : command.flags) {
    const auto names = fmt::format("{}--{}", flag.letter != 0 ? fmt::format("-{},", flag.letter) : "", flag.name);
    auto* option = flag.is_switch() ? app.add_flag(names) : app.add_option(names)->envname(flag.variable());
    option->type_name(std::string(flag.value))->take_last();
  }
  app.add_option("operand", words.operand);
  if (command.operand.ends_with("...]")) app.add_option("more", words.more_operands);
  check_flags(command, arguments);
  std::ranges::reverse(arguments);
  try {
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    throw LaunchError("{}; see `{} --help`", error.what(), command.title());
  }
  for (const Flag& flag : command.flags) {
    const auto spelling = fmt::format("--{}", flag.name);
    const auto& given = app.get_option(spelling)->results();
    if (given.empty()) continue;
    if (given.back().empty()) throw LaunchError("{}", flag.explain_empty());
    if (!flag.is_switch() || Setting{given.back(), spelling}.boolean()) words.flags[flag.name] = given.back();
  }
  return words;
}

}  // namespace ddp::cli
