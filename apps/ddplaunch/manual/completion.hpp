#pragma once

#include <string>

namespace ddp::cli {

/// For "bash", "zsh" or "tcsh".
std::string completion_script(std::string_view shell);

}  // namespace ddp::cli
