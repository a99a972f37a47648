#pragma once

// Reading small files, such as those of /proc, whose subjects come and go. Any error gives an empty result.
// All of these may block, so a loop leaves them to an io::Background.

#include <string>
#include <vector>

namespace ddp {

std::string read_file(const std::string& path);
std::string read_link(const std::string& path);

/// The entries of a folder whose names are numbers: processes, threads or descriptors.
std::vector<int> numbered_entries(const std::string& folder);

/// What follows `key` and blanks on the first line of `text` that starts with it.
std::string value_after(std::string_view text, std::string_view key);

}  // namespace ddp
