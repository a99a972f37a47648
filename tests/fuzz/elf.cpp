// The input is read as the start of an executable.

#include "launcher/spec/elf.hpp"

#include <sstream>

#include "target.hpp"

namespace ddp::fuzz {

void elf(std::string_view input) {
  std::istringstream file{std::string(input)};
  for (const auto& name : launcher::needed_libraries(file))
    expect(input.find(name) != std::string_view::npos, "a library's name comes from the file");
}

}  // namespace ddp::fuzz
