#include "launcher/spec/program.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/spec/elf.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

bool has_type(const std::string& path, mode_t type) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && (status.st_mode & S_IFMT) == type;
}

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }
bool is_executable(const std::string& path) { return has_type(path, S_IFREG) && ::access(path.c_str(), X_OK) == 0; }

std::string first_line(const std::string& path) {
  if (!has_type(path, S_IFREG)) return {};
  std::array<char, 256> head{};
  std::ifstream(path).getline(head.data(), head.size());
  return head.data();
}

std::vector<std::string> path_folders(const Environment& environment) {
  auto folders = split(environment.get("PATH").value_or("/usr/local/bin:/usr/bin:/bin"), ':');
  std::ranges::replace(folders, std::string(), std::string("."));
  return folders;
}

std::string find_executable(const std::string& name, const Environment& environment, std::string_view subject) {
  if (name.find('/') == std::string::npos) {
    if (auto found = find_on_path(name, environment)) return *found;
    throw LaunchError(kExitNotFound, "{} '{}' is not on PATH{}", subject, name,
                      exists(name) ? fmt::format("; for the file in this folder, write ./{}", name) : "");
  }
  if (!exists(name)) throw LaunchError(kExitNotFound, "{} '{}' does not exist", subject, name);
  if (has_type(name, S_IFDIR)) throw LaunchError(kExitCannotExecute, "{} '{}' is a folder", subject, name);
  if (!is_executable(name)) {
    throw LaunchError(kExitCannotExecute, "{} '{}' is not executable; use chmod +x, or --run-path if it is Python",
                      subject, name);
  }
  return name;
}

/// What torchrun would hand to Python and the kernel could not run in its place.
bool needs_python(const std::string& path) {
  if (path.ends_with(".py") || path.ends_with(".pyc") || path.ends_with(".pyz")) return true;
  if (exists(path + "/__main__.py")) return true;
  const auto line = first_line(path);
  return line.starts_with("#!") && contains(line, "python") &&
         (!is_executable(path) || path.find('/') == std::string::npos);
}

bool names_python(const std::string& argument) {
  auto text = argument;  // It may be a whole command line, as after `sh -c`.
  std::ranges::replace_if(
      text, [](char letter) { return std::string_view("\t\n;&|()'\"=").find(letter) != std::string_view::npos; }, ' ');
  return std::ranges::any_of(split(text, ' '), [](const std::string& word) {
    const auto name = base_name(word);
    return name.ends_with(".py") ||
           (name.starts_with("python") && name.find_first_not_of("0123456789.t", 6) == std::string_view::npos);
  });
}

bool runs_script_file(const std::vector<std::string>& words) {
  constexpr std::array<std::string_view, 9> kInterpreters = {"sh",   "bash", "dash",  "zsh",    "ksh",
                                                             "perl", "ruby", "julia", "Rscript"};
  const bool interpreter = std::ranges::count(kInterpreters, base_name(words.front())) != 0;
  const auto operand =
      std::find_if(words.begin() + 1, words.end(), [](const auto& word) { return !word.starts_with('-'); });
  return (interpreter && operand != words.end() && has_type(*operand, S_IFREG)) ||
         std::ranges::any_of(words, [](const std::string& word) { return word.ends_with(".sh"); });
}

std::string linked_mpi_library(const std::string& executable) {
  std::ifstream file(executable, std::ios::binary);
  for (auto& name : needed_libraries(file)) {
    if (name.starts_with("libmpi.") || name.starts_with("libmpi_") || name.starts_with("libmpich")) return name;
  }
  return {};
}

/// The names in a folder that start with `start`, in descending order.
std::vector<std::string> names_in(const std::string& folder, std::string_view start) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (auto name = entry->path().filename().string(); name.starts_with(start)) names.push_back(std::move(name));
  }
  std::ranges::sort(names, std::greater());
  return names;
}

/// The Python whose installer put this program here, as a script's #! line would name it. Merely lying beside a Python,
/// as in /usr/bin, does not count.
std::optional<std::string> installing_python() {
  const std::string prefix = std::filesystem::path(read_link("/proc/self/exe")).parent_path().parent_path();
  // pipx and `uv tool` make an environment for the program alone, in which no training script could run.
  if (prefix.empty() || exists(prefix + "/pipx_metadata.json") || exists(prefix + "/uv-receipt.toml"))
    return std::nullopt;
  for (const auto& version : names_in(prefix + "/lib", "python3")) {
    if (names_in(fmt::format("{}/lib/{}/site-packages", prefix, version), "ddplaunch-").empty()) continue;
    if (auto python = fmt::format("{}/bin/{}", prefix, version); is_executable(python)) return python;
    if (auto python = prefix + "/bin/python"; exists(prefix + "/pyvenv.cfg") && is_executable(python)) return python;
  }
  return std::nullopt;
}

}  // namespace

bool Program::is_python() const { return is_python_file || base_name(executable).starts_with("python"); }

std::vector<std::string> Program::whole_command() const {
  auto words = command;
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

std::string find_python(const Environment& environment) {
  if (const auto named = environment.non_empty("PYTHON_EXEC"))
    return find_executable(*named, environment, "PYTHON_EXEC");
  if (auto python = installing_python()) return std::move(*python);
  auto folders = path_folders(environment);
  for (const char* variable : {"CONDA_PREFIX", "VIRTUAL_ENV"}) {  // A venv may be active on top of conda.
    if (const auto prefix = environment.non_empty(variable)) folders.insert(folders.begin(), *prefix + "/bin");
  }
  for (const auto& folder : folders) {
    for (const char* name : {"/python3", "/python"}) {
      if (is_executable(folder + name)) return folder + name;
    }
  }
  throw LaunchError(kExitNotFound, "found no Python; activate an environment, or name an interpreter in PYTHON_EXEC");
}

std::optional<std::string> find_on_path(const std::string& name, const Environment& environment) {
  for (const auto& folder : path_folders(environment)) {
    if (auto path = fmt::format("{}/{}", folder, name); is_executable(path)) return path;
  }
  return std::nullopt;
}

Program find_program(const std::vector<std::string>& words, ProgramMode mode, const Environment& environment) {
  const std::string& name = words.front();
  Program program{.name = name, .arguments = {words.begin() + 1, words.end()}, .is_script = true};
  if (mode == ProgramMode::detect && needs_python(name)) mode = ProgramMode::python_script;

  // In a line that torchrun accepts, this is its separator and never reaches the program.
  if (mode != ProgramMode::detect && !program.arguments.empty() && program.arguments.front() == "--") {
    program.arguments.erase(program.arguments.begin());
  }

  program.is_python_file = mode == ProgramMode::python_module || mode == ProgramMode::python_script;
  if (mode == ProgramMode::python_module) {
    program.executable = find_python(environment);
    program.command = {program.executable, "-u", "-m", name};
    program.kind = "a Python module";
  } else if (mode == ProgramMode::python_script) {
    if (!exists(name)) throw LaunchError(kExitNotFound, "the script '{}' does not exist", name);
    if (::access(name.c_str(), R_OK) != 0) {
      throw LaunchError(kExitCannotExecute, "the script '{}' is not readable", name);
    }
    program.executable = find_python(environment);
    program.command = {program.executable, "-u", name};
    program.kind = "a Python script";
  } else {
    program.executable = find_executable(name, environment, "the program");
    program.command = {name};
    program.mpi_library = linked_mpi_library(program.executable);
    if (mode == ProgramMode::no_python) {
      program.kind = "run with --no-python";
    } else if (first_line(program.executable).starts_with("#!") || runs_script_file(words)) {
      program.kind = "a script";
    } else if (std::ranges::any_of(words, names_python)) {
      program.kind = "a command that runs Python";
    } else {
      program.kind = "a compiled program";
      program.is_script = false;
    }
  }
  return program;
}

}  // namespace ddp::launcher
