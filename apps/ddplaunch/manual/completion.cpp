#include "apps/ddplaunch/manual/manual.hpp"

#include <algorithm>
#include <set>

#include "apps/ddplaunch/flags/commands.hpp"
#include "base/text.hpp"

namespace ddp::cli {
namespace {

/// How each shell is told to offer a flag's values.
struct Offer {
  std::string bash;  ///< Options for compgen.
  std::string zsh;   ///< An action for _arguments.
  std::string tcsh;  ///< A list for complete.
};

Offer offer_for(const Flag& flag) {
  if (const auto choices = flag.choices(); !choices.empty()) {
    const auto list = fmt::format("({})", join(choices, " "));
    return {"-W " + join(choices, ","), list, list};
  }
  if (flag.value == "PATH" || flag.value == "FILE") return {"-f", "_files", "f"};
  if (flag.value == "DIR") return {"-d", "_files -/", "d"};
  if (flag.value.starts_with("HOST")) return {"-A hostname", "_hosts", "n"};
  if (flag.value.starts_with("SIGNAL")) return {"-A signal", "_signals -s", "S"};
  return {"", " ", "n"};
}

std::vector<Flag> accepted_by(const Command& command) {
  auto accepted = command.flags;
  if (!command.takes_launcher_flags) return accepted;
  for (const Flag& flag : flags()) {
    if (std::ranges::count(accepted, flag.name, &Flag::name) == 0) accepted.push_back(flag);
  }
  return accepted;
}

std::string command_names() {
  std::vector<std::string> names;
  for (const Command& command : subcommands()) names.emplace_back(command.name);
  return join(names, " ");
}

constexpr std::string_view kBashStart = R"sh(# Completion of ddplaunch for bash.
_ddplaunch() {
  # Bash also splits at = and :, so put the words up to the cursor together again.
  local line=${COMP_LINE:0:COMP_POINT} words=() word index
  for ((index = 0; index <= COMP_CWORD; index++)); do
    if [[ $index == 0 || $line == [[:space:]]* ]]; then words+=(''); fi
    line=${line#"${line%%[![:space:]]*}"}
    word=${line:0:${#COMP_WORDS[index]}}
    words[${#words[@]} - 1]+=$word
    line=${line:${#word}}
  done

  # What each flag takes: "switch", or compgen's options for its value.
  local -A takes
  local command=
  if ((${#words[@]} > 2)); then command=${words[1]}; fi
  case $command in
)sh";

constexpr std::string_view kBashEnd = R"sh(  esac

  # Find whose turn it is: a flag's value, the program's arguments, or else another flag.
  local last=$((${#words[@]} - 1)) flag='' name program=''
  for ((index = ${#command} ? 2 : 1; index < last; index++)); do
    word=${words[index]}
    if [[ $flag ]]; then
      flag=
    elif [[ $word == -- || ($word != -* && ! $command) ]]; then
      program=$word
      break
    elif [[ $word == --* && $word != *=* || $word == -? ]]; then
      flag=${word//_/-}
      if [[ ! ${takes[$flag]+known} ]]; then
        for name in "${!takes[@]}"; do [[ $name == "$flag"* ]] && flag=$name; done
      fi
      if [[ ${takes[$flag]-switch} == switch ]]; then flag=; fi
    fi
  done
  word=${words[last]}
  if [[ ! $flag && $word == --*=* ]]; then
    flag=${word%%=*}
    flag=${flag//_/-}
  fi

  local options=()
  if [[ $program ]]; then
    options=(-f)
  elif [[ $flag ]]; then
    if [[ ${takes[$flag]-switch} != switch ]]; then IFS=' ' read -ra options <<<"${takes[$flag]}"; fi
    options=(${options[@]+"${options[@]//,/ }"})
  elif [[ $word == -* ]]; then
    options=(-W "${!takes[*]}" -X '-?')
  elif [[ $command == status ]]; then
    options=(-d)
  elif [[ $command == shim ]]; then
    options=(-f)
  elif [[ ! $command && $word && $word != */* ]]; then
    options=(-f -c)
    if ((last == 1)); then options+=(-W "$commands"); fi
  elif [[ ! $command ]]; then
    options=(-f)
    if [[ ! $word ]] && ((last == 1)); then options+=(-W "$commands"); fi
  fi

  # Plain paths are left to readline, which knows about quotes and variables.
  COMPREPLY=()
  case ${options[*]-} in
    '') ;;
    -f) compopt -o default ;;
    -d) compopt -o dirnames ;;
    *)
      if [[ ${options[0]} == -f ]]; then compopt -o filenames; fi
      mapfile -t COMPREPLY < <(compgen "${options[@]}" -- "$2")
      ;;
  esac
}
complete -F _ddplaunch ddplaunch
)sh";

std::string bash_table(const Command& command) {
  std::string table = "      takes=(\n";
  for (const Flag& flag : accepted_by(command)) {
    const auto takes = single_quoted(flag.is_switch() ? "switch" : offer_for(flag).bash);
    table += fmt::format("        [--{}]={}{}\n", flag.name, takes,
                         flag.letter != 0 ? fmt::format(" [-{}]={}", flag.letter, takes) : "");
  }
  return table + "      ) ;;\n";
}

std::string for_bash() {
  std::string script(kBashStart);
  for (const Command& command : subcommands()) script += fmt::format("    {})\n{}", command.name, bash_table(command));
  return fmt::format("{}    *)\n      command=\n      local commands={}\n{}{}", script, single_quoted(command_names()),
                     bash_table(commands().front()), kBashEnd);
}

std::string zsh_escaped(std::string_view text) {
  std::string out;
  for (const char letter : text) {
    if (contains("\\[]:", {&letter, 1})) out += '\\';
    if (letter != '`') out += letter;
  }
  return out;
}

std::string zsh_arguments(const Command& command, std::string_view operands) {
  std::string call = "      _arguments -S \\\n";
  for (const Flag& flag : accepted_by(command)) {
    const auto help = fmt::format("[{}]", zsh_escaped(flag.help.substr(0, flag.help.find(". "))));
    const auto add = [&](const std::string& name, char attached) {
      const auto rest = flag.is_switch()
                            ? help
                            : fmt::format("{}{}:{}:{}", attached, help, zsh_escaped(flag.value), offer_for(flag).zsh);
      call += fmt::format("        {} \\\n", single_quoted(fmt::format("*{}{}", name, rest)));
    };
    add(fmt::format("--{}", flag.name), '=');
    if (flag.letter != 0) add(fmt::format("-{}", flag.letter), '+');
  }
  return fmt::format("{}        {} ;;\n", call, operands);
}

std::string_view zsh_operands(const Command& command) {
  if (command.name == "status") return "'*:job or log folder:_files -/'";
  return command.name == "shim" ? "'(-)*::command:_normal'" : "'*: :()'";
}

std::string for_zsh() {
  std::string script = "#compdef ddplaunch\n\n_ddplaunch_program() {\n  local -a names=(\n";
  for (const Command& command : subcommands())
    script += fmt::format("    {}\n", single_quoted(fmt::format("{}:{}", command.name, zsh_escaped(command.summary))));
  script += R"sh(  )
  local result=1
  ((CURRENT == 2)) && _describe -t ddplaunch-commands command names && result=0
  [[ -n $PREFIX && $PREFIX != */* ]] && _path_commands && result=0
  _files && result=0
  return result
}

_ddplaunch() {
  case ${${words[1,CURRENT-1]}[2]} in
)sh";
  for (const Command& command : subcommands()) {
    script += fmt::format("    {})\n      shift words\n      ((CURRENT--))\n{}", command.name,
                          zsh_arguments(command, zsh_operands(command)));
  }
  return fmt::format("{}    *)\n{}{}", script,
                     zsh_arguments(commands().front(), "'(-)1:program:_ddplaunch_program' '(-)*::argument:_files'"),
                     R"sh(  esac
}

# From a folder in fpath this file is the function's body; otherwise it was sourced.
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _ddplaunch "$@"; else compdef _ddplaunch ddplaunch; fi
)sh");
}

/// Its rules see only the two words before the cursor, so every command's flags are offered everywhere.
std::string for_tcsh() {
  std::string script = "complete ddplaunch";
  std::set<std::string> names;
  std::string values;
  for (const Command& command : commands()) {
    for (const Flag& flag : command.flags) {
      if (!names.emplace(flag.name).second || flag.is_switch()) continue;
      const auto list = offer_for(flag).tcsh;
      values += fmt::format(" 'n/--{}/{}/' 'c/--{}=/{}/'", flag.name, list, flag.name, list);
    }
  }
  return fmt::format("{}{} 'c/--/({})/' 'p/*/f/'\n", script, values, join({names.begin(), names.end()}, " "));
}

}  // namespace

std::string completion_script(std::string_view shell) {
  if (shell == "zsh") return for_zsh();
  return shell == "tcsh" ? for_tcsh() : for_bash();
}

}  // namespace ddp::cli
