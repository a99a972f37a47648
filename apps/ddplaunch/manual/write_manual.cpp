// A step of the build: writes the man page, the flag reference and the completion scripts into the current folder.

#include <cstdio>
#include <fstream>

#include "apps/ddplaunch/manual/manual.hpp"

namespace {

void write_file(const std::string& name, const std::string& text) {
  if (!(std::ofstream(name) << text << std::flush)) throw std::runtime_error("cannot write " + name);
}

}  // namespace

int main() {
  using namespace ddp::cli;
  try {
    write_file("ddplaunch.1", man_page(DDP_VERSION));
    write_file("flags.md", flag_reference());
    write_file("ddplaunch.bash", completion_script("bash"));
    write_file("ddplaunch.zsh", completion_script("zsh"));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "write-manual: %s\n", error.what());
    return 1;
  }
}
