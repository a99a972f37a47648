#pragma once

#include <istream>
#include <string>
#include <vector>

namespace ddp::launcher {

/// The shared libraries that a 64-bit ELF program names. Empty for any other file. It reads only a few blocks.
std::vector<std::string> needed_libraries(std::istream& file);

}  // namespace ddp::launcher
