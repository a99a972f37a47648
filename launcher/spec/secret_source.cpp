#include "launcher/spec/secret_source.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>
#include <cstring>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/unique_fd.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

constexpr const char* kVariable = "DDP_SECRET";
constexpr std::size_t kLongestSecret = std::size_t{64} * 1024;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// Users may take the flag for one that wants the secret itself, so a path that leads nowhere is not repeated.
std::string read_private_file(const std::string& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) {
    throw LaunchError("--secret-file: cannot open it: {}. Give the path of a file.", error_text(errno));
  }
  if (!S_ISDIR(status.st_mode) && (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw LaunchError("--secret-file: {} is open to other users. Run `chmod 600` on it.", path);
  }
  try {
    return read_all(file.get(), kLongestSecret);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::file_too_large)
      throw LaunchError("--secret-file: cannot read {}: {}", path, error.code().message());
    throw LaunchError("--secret-file: {} is longer than {}, so it is likely the wrong file", path,
                      format_bytes(kLongestSecret));
  }
}

}  // namespace

std::optional<std::string> take_secret_variable() {
  char* value = ::getenv(kVariable);
  if (value == nullptr) return std::nullopt;
  std::string secret = value;
  std::memset(value, 0, secret.size());
  ::unsetenv(kVariable);
  return secret;
}

std::optional<transport::Secret> read_secret(const std::optional<std::string>& file,
                                             const std::optional<std::string>& variable) {
  if (!file && !variable) return std::nullopt;
  const auto whole = file ? read_private_file(*file) : *variable;
  const auto text = trim(std::string_view(whole).substr(whole.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  if (text.empty()) {
    throw LaunchError("{} is empty. Put a secret in it, or {} to run without one.",
                      file ? "--secret-file: " + *file : kVariable, file ? "leave the flag out" : "unset it");
  }
  return transport::Secret(text);
}

}  // namespace ddp::launcher
