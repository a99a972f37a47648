#pragma once

#include <vector>

#include "base/environment.hpp"

namespace ddp::launcher {

/// What every worker runs.
struct Program {
  std::string name;                    ///< As the user typed it.
  std::string executable;              ///< The file to execute.
  std::vector<std::string> command;    ///< From argv[0] up to the user's arguments.
  std::vector<std::string> arguments;  ///< The user's, in which macros are still to be replaced.
  /// Scripts expect to see every GPU and to pick one by LOCAL_RANK; compiled programs use device 0.
  bool is_script = false;
  bool is_python_file = false;  ///< A script or module, for which we chose the interpreter.
  std::string kind;             ///< For messages: "a Python script", "a compiled program", ...
  std::string mpi_library;      ///< The one that the executable links, if any.

  /// Whether the executable itself is an interpreter.
  bool is_python() const;
  /// With the arguments.
  std::vector<std::string> whole_command() const;
};

enum class ProgramMode { detect, python_module, python_script, no_python };

/// Finds the program that `words` start with, and Python if it needs it. Throws LaunchError, with
/// status 127 for what is not there and 126 for what cannot be run.
Program find_program(const std::vector<std::string>& words, ProgramMode mode, const Environment& environment);

/// PYTHON_EXEC, else that of the environment into which pip installed this program, else the active environment's.
/// Throws LaunchError.
std::string find_python(const Environment& environment);

/// The first executable file called `name` on PATH.
std::optional<std::string> find_on_path(const std::string& name, const Environment& environment);

}  // namespace ddp::launcher
