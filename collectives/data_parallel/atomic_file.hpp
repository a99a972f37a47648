#pragma once

// Whole files. Both functions throw std::system_error.

#include <filesystem>
#include <optional>
#include <string>

namespace ddp::detail {

/// Whatever happens, even a crash or a power cut, `file` is either as it was or holds all of `bytes`.
void replace_file(const std::filesystem::path& file, std::string_view bytes);

/// Empty if there is no such file.
std::optional<std::string> read_file(const std::filesystem::path& file);

}  // namespace ddp::detail
