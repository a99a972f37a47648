#pragma once

#include <limits>
#include <map>

#include "apps/ddplaunch/flags/flags.hpp"
#include "apps/ddplaunch/flags/script_mistakes.hpp"
#include "base/environment.hpp"
#include "launcher/spec/job_spec.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::cli {

/// A setting's text and where it came from. Its readers throw LaunchError, naming both.
struct Setting {
  std::string text;
  std::string source;  ///< "--nnodes", or "PET_NNODES".

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> why, Args&&... args) const {
    throw launcher::LaunchError("{}: '{}' {}", source, text, fmt::format(why, std::forward<Args>(args)...));
  }

  /// Part of the text, as a setting of its own.
  Setting part(std::string_view piece) const;
  /// Without the quotes that a second level of quoting has left around it.
  Setting unquoted() const;
  /// The trimmed items of a list with commas.
  std::vector<Setting> items() const;

  int integer(int least, int most = std::numeric_limits<int>::max()) const;
  /// Ascending, from "3" or "3-5".
  std::vector<int> range(int least, int most) const;
  /// From seconds, or from numbers with units, such as "10m" or "1h30m".
  Duration duration() const;
  /// In bytes.
  std::size_t mebibytes() const;
  /// From "[ADDR:]PORT".
  launcher::ListenPort listen_port(int least) const;
  bool boolean() const;
  /// By name, with or without SIG.
  int signal() const;
};

/// The flags that were given, with the PET_ variables behind them, and the program's words.
class Options {
 public:
  /// Throws LaunchError for a value that is not among a flag's choices, or is empty in place of a number.
  Options(const std::map<std::string, std::string>& given, std::vector<std::string> program,
          const Environment& environment, Mistakes mistakes = {});

  /// Nothing if it is unset. An empty value counts as unset, as it does for torchrun, except for --role.
  std::optional<Setting> get(std::string_view flag) const;
  bool is_on(std::string_view flag) const;
  const std::vector<std::string>& program() const { return program_; }
  const Mistakes& mistakes() const { return mistakes_; }

 private:
  std::map<std::string, Setting, std::less<>> settings_;
  std::vector<std::string> program_;
  Mistakes mistakes_;
};

}  // namespace ddp::cli
