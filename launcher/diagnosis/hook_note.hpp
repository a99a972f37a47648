#pragma once

// What the Python hook sends through a worker's report pipe. python/notes.py has the other end.

#include <map>
#include <vector>

#include "launcher/diagnosis/frame.hpp"

namespace ddp::launcher {

struct HookNote {
  int pid = 0;
  std::string kind;
  std::vector<std::string> fields;  ///< At least two, which may be empty.
};

/// Nothing for a line of the program's own.
std::optional<HookNote> parse_hook_note(std::string_view line);

/// Whether python/saves.py has sent it.
bool is_about_saves(const HookNote& note);

/// How the last of a rank's Python processes to send a note has ended.
struct PythonEnd {
  void add(const HookNote& note);

  int pid = 0;
  std::optional<int> exit_code;  ///< Given to sys.exit.
  std::string exit_place;
  std::string traceback;  ///< Of an uncaught exception.
  std::map<std::string, std::string> recorder;
  bool ran_exit_handlers = false;
};

}  // namespace ddp::launcher
