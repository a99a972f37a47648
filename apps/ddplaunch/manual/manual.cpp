#include "apps/ddplaunch/manual/manual.hpp"

#include "apps/ddplaunch/flags/commands.hpp"
#include "base/text.hpp"

namespace ddp::cli {
namespace {

constexpr std::size_t kHelpWidth = 80;
constexpr std::size_t kHelpIndent = 30;
constexpr std::size_t kMarkdownWidth = 120;

constexpr std::string_view kManPageEnd = R"(.SH ENVIRONMENT
.TP
.B PYTHON_EXEC
The workers' Python.
Default: that of the environment into which pip installed ddplaunch, else the active environment's.
.TP
.B DDP_SECRET
What nodes must know to join the job.
.TP
.B LOGLEVEL
DEBUG, INFO (the default), WARNING or ERROR.
.PP
Each worker gets RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT and torchrun's other variables;
\-\-dry\-run shows them all.
.SH EXIT STATUS
0 if every worker exited 0, else the status of the rank that failed first, or:
.TP
.B 1
The job could not go on.
.TP
.B 2
Bad usage.
.TP
.B 124
The job hung for longer than it may.
.TP
.BR 126 ", " 127
The program cannot be run, or was not found.
.TP
.B 128 + n
Signal n killed that rank, or stopped the job.
.SH SEE ALSO
The full manual is installed as Markdown in
.IR share/doc/ddplaunch ,
under the same prefix as this page.
)";

/// "-r, --redirects".
std::string names_of(const Flag& flag) {
  return fmt::format("{}--{}", flag.letter != 0 ? fmt::format("-{}, ", flag.letter) : "", flag.name);
}

std::string heading_of(const Flag& flag) {
  return fmt::format("{}{}{}", names_of(flag), flag.is_switch() ? "" : " ", flag.value);
}

std::string help_paragraph(std::string_view text, std::size_t indent = 0) {
  std::string plain(text);
  std::erase(plain, '`');
  return join(wrap(plain, kHelpWidth - indent), '\n' + std::string(indent, ' ')) + '\n';
}

std::string help_row(std::string_view heading, std::string_view text) {
  auto row = fmt::format("  {}", heading);
  row +=
      row.size() + 2 > kHelpIndent ? '\n' + std::string(kHelpIndent, ' ') : std::string(kHelpIndent - row.size(), ' ');
  return row + help_paragraph(text, kHelpIndent);
}

/// One line of text, in which nothing is a request or an escape. Code is bold.
std::string roff(std::string_view text) {
  std::string out = text.starts_with('.') ? "\\&" : "";
  bool in_code = false;
  for (const char letter : text) {
    switch (letter) {
      case '`':
        in_code = !in_code;
        out += in_code ? "\\fB" : "\\fR";
        break;
      case '\\': out += "\\e"; break;
      case '-': out += "\\-"; break;  // A plain one may be set as a hyphen, which no shell takes.
      case '\'': out += "\\(aq"; break;
      case '~': out += "\\(ti"; break;
      case '^': out += "\\(ha"; break;
      case '\n': out += ' '; break;
      default: out += letter;
    }
  }
  return out;
}

std::string roff_description(const Command& command) {
  auto text = roff(command.summary) + '\n';
  for (const auto note : command.notes) text += fmt::format(".PP\n{}\n", roff(note));
  return text;
}

std::string roff_flags(std::span<const Flag> group) {
  std::string text;
  for (const Flag& flag : group) {
    text += fmt::format(".TP\n\\fB{}{}\\fR\n{}\n", roff(names_of(flag)),
                        flag.is_switch() ? "" : " \\fI" + roff(flag.value), roff(flag.help));
  }
  return text;
}

/// For a paragraph or a table's cell. Outside code nothing is markup.
std::string markdown(std::string_view text) {
  std::string out;
  bool in_code = false;
  for (const char letter : text) {
    if (letter == '`') in_code = !in_code;
    if (contains(in_code ? "|" : "|\\*<[$~", {&letter, 1})) out += '\\';
    out += letter;
  }
  return out;
}

std::string markdown_paragraph(std::string_view text) {
  return fmt::format("\n{}\n", join(wrap(markdown(text), kMarkdownWidth), "\n"));
}

}  // namespace

std::string help_text(std::string_view name) {
  const Command& command = command_named(name);
  auto text = fmt::format("{}Usage: {}\n", help_paragraph(command.summary), command.usage());
  for (const auto group : command.groups()) {
    text += fmt::format("\n{}:\n", group.front().group);
    for (const Flag& flag : group) text += help_row(heading_of(flag), flag.help);
  }
  for (const auto note : command.notes) text += '\n' + help_paragraph(note);
  if (name.empty()) {
    text += "\nCommands, each with its own --help:\n";
    for (const Command& each : subcommands()) text += help_row(each.title(), each.summary);
  }
  if (!command.examples.empty()) text += "\nExamples:\n";
  for (const auto example : command.examples) text += fmt::format("  {}\n", example);
  return text;
}

std::string man_page(std::string_view version) {
  // No date, so that a build can be repeated exactly. No hyphenation, which would split flags.
  auto text = fmt::format(
      ".TH DDPLAUNCH 1 \"\" \"ddplaunch {}\" \"User Commands\"\n"
      ".nh\n"
      ".ad l\n"
      ".SH NAME\n"
      "ddplaunch \\- launch and supervise distributed training\n"
      ".SH SYNOPSIS\n"
      ".nf\n",
      roff(version));
  for (const Command& command : commands()) text += roff(command.usage()) + '\n';
  const Command& launcher = commands().front();
  text += fmt::format(".fi\n.SH DESCRIPTION\n{}.SH OPTIONS\n", roff_description(launcher));
  for (const auto group : launcher.groups())
    text += fmt::format(".SS {}\n{}", roff(group.front().group), roff_flags(group));
  text += ".SH COMMANDS\n";
  for (const Command& command : subcommands())
    text += fmt::format(".SS {}\n{}{}", roff(command.usage()), roff_description(command), roff_flags(command.flags));
  text += ".SH EXAMPLES\n.nf\n";
  for (const Command& command : commands()) {
    for (const auto example : command.examples) text += roff(example) + '\n';
  }
  return fmt::format("{}.fi\n{}", text, kManPageEnd);
}

std::string flag_reference() {
  std::string text =
      "<!-- Made from flags.cpp and commands.cpp in apps/ddplaunch/flags by: cmake --build build --target "
      "flag-reference "
      "-->\n"
      "# Flags\n\n"
      "`ddplaunch --help` and `man ddplaunch` say the same. Variables and exit statuses have [a page of their "
      "own](environment.md).\n";
  for (const Command& command : commands()) {
    text += fmt::format("\n## {}\n\n    {}\n{}", command.title(), command.usage(), markdown_paragraph(command.summary));
    for (const auto note : command.notes) text += markdown_paragraph(note);
    if (!command.examples.empty()) text += '\n';
    for (const auto example : command.examples) text += fmt::format("    {}\n", example);
    const auto groups = command.groups();
    for (const auto group : groups) {
      if (groups.size() > 1) text += fmt::format("\n### {}\n", group.front().group);
      text += "\n| Flag | Meaning |\n|---|---|\n";
      for (const Flag& flag : group)
        text += fmt::format("| {} | {} |\n", markdown(fmt::format("`{}`", heading_of(flag))), markdown(flag.help));
    }
  }
  return text;
}

}  // namespace ddp::cli
