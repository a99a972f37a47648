#pragma once

#include <map>
#include <string>

namespace ddp::launcher {

using Macros = std::map<std::string, std::string>;

/// Replaces each spelling in `macros`, such as "${rank}" or "$local_rank", with its value. A name
/// without braces must end the word. A second dollar sign before one keeps it; all other text is unchanged.
std::string expand_macros(std::string_view text, const Macros& macros);

}  // namespace ddp::launcher
