#pragma once

// The commands and their flags, set for a terminal, for man and for the docs.

#include <string>

namespace ddp::cli {

/// What `ddplaunch COMMAND --help` prints, in 80 columns. No command means the launcher itself.
std::string help_text(std::string_view command = {});

/// ddplaunch.1, in roff.
std::string man_page(std::string_view version);

/// docs/reference/flags.md.
std::string flag_reference();

/// For "bash", "zsh" or "tcsh".
std::string completion_script(std::string_view shell);

}  // namespace ddp::cli
