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
std::map<std::string, std::string> take_flags(std::span<const std::string>& rest) {
  std::map<std::string, std::string> given;
  while (!rest.empty() && rest.front().size() > 1 && rest.front().starts_with('-')) {
    const std::string& typed = rest.front();
    rest = rest.subspan(1);
    if (typed == "--") break;
    const bool is_long = typed.starts_with("--");
    const auto name_end = is_long ? std::min(typed.find('='), typed.size()) : 2;
    const Flag& flag = is_long ? long_flag(typed.substr(0, name_end)) : short_flag(typed);
    std::string& value = given[std::string(flag.name)];
    if (flag.is_switch()) {
      if (name_end < typed.size()) throw LaunchError("--{} takes no value", flag.name);
      value = "true";
    } else if (name_end < typed.size()) {
      value = typed.substr(name_end + (typed[name_end] == '=' ? 1 : 0));
    } else {
      if (rest.empty() || rest.front().starts_with("--"))
        throw LaunchError("--{} needs a value: {}", flag.name, flag.value);
      value = rest.front();
      rest = rest.subspan(1);
    }
  }
  return given;
}

/// The words that follow `ddplaunch COMMAND`: that command's flags, and at most one operand.
class CommandWords {
 public:
  CommandWords(std::string_view name, std::vector<std::string> arguments) : command_(command_named(name)) {
    app_.set_help_flag();  // --help is in the table like any other.
    for (const Flag& flag : command_.flags) {
      const auto names = fmt::format("{}--{}", flag.letter != 0 ? fmt::format("-{},", flag.letter) : "", flag.name);
      auto* option = flag.is_switch() ? app_.add_flag(names) : app_.add_option(names)->envname(flag.variable());
      option->type_name(std::string(flag.value))->take_last();
    }
    app_.add_option("operand", operand_);
    check_flags(arguments);
    std::ranges::reverse(arguments);
    try {
      app_.parse(arguments);
    } catch (const CLI::ParseError& error) {
      reject(error.what());
    }
  }

  const std::string& operand() const { return operand_; }
  std::string help() const { return is_on("help") ? help_text(command_.name) : ""; }

  bool is_on(std::string_view flag) const {
    const auto text = get(flag);
    return text && Setting{*text, fmt::format("--{}", flag)}.boolean();
  }

  std::optional<std::string> get(std::string_view flag) const {
    const auto& given = app_.get_option(fmt::format("--{}", flag))->results();
    if (given.empty()) return std::nullopt;
    if (given.back().empty()) throw LaunchError("{}", flag_named(flag).explain_empty());
    return given.back();
  }

 private:
  [[noreturn]] void reject(std::string_view why) const {
    throw LaunchError("{}; see `{} --help`", why, command_.title());
  }

  const Flag& flag_named(std::string_view name) const {
    const auto found = std::ranges::find(command_.flags, name, &Flag::name);
    if (found == command_.flags.end()) reject(fmt::format("unknown flag --{}", name));
    return *found;
  }

  /// CLI11 would repeat an unknown flag's value, which may be a secret, and would take the next word for an empty one.
  void check_flags(std::vector<std::string>& arguments) const {
    for (auto& argument : arguments) {
      if (argument == "--") break;
      if (!argument.starts_with("--")) continue;
      const auto name_end = std::min(argument.find('='), argument.size());
      std::ranges::replace(std::span(argument).first(name_end), '_', '-');
      const Flag& flag = flag_named(argument.substr(2, name_end - 2));
      if (!flag.is_switch() && name_end + 1 == argument.size()) throw LaunchError("{}", flag.explain_empty());
    }
  }

  const Command& command_;
  std::string operand_;
  CLI::App app_;
};

}  // namespace

Options parse_command_line(const std::vector<std::string>& arguments, const Environment& environment) {
  std::span<const std::string> rest = arguments;
  const auto given = take_flags(rest);
  return {given, {rest.begin(), rest.end()}, environment};
}

StatusFlags parse_status_flags(std::vector<std::string> arguments) {
  const CommandWords words("status", std::move(arguments));
  return {.job = words.operand(),
          .watch = words.is_on("watch"),
          .json = words.is_on("json"),
          .stacks = words.is_on("stacks"),
          .secret_file = words.get("secret-file"),
          .help = words.help()};
}

ServeFlags parse_serve_flags(std::vector<std::string> arguments) {
  const CommandWords words("serve", std::move(arguments));
  return {.place = words.operand(),
          .store = words.is_on("store"),
          .max_store_memory = words.get("max-store-memory"),
          .secret_file = words.get("secret-file"),
          .help = words.help()};
}

}  // namespace ddp::cli
