#pragma once

// Reading small files, such as those of /proc, whose subjects come and go. An error gives an empty result,
// unless a function says otherwise.
// All of these may block, so a loop leaves them to an io::Background.

#include <functional>
#include <string>
#include <vector>

namespace ddp {

/// Gives `take` the descriptor's bytes up to their end. Returns 0, or the errno that stopped it.
int read_pieces(int fd, const std::function<void(std::string_view)>& take);
/// Throws std::system_error, with EFBIG if there is more than `limit`.
std::string read_all(int fd, std::size_t limit);

void read_file_pieces(const std::string& path, const std::function<void(std::string_view)>& take);
std::string read_file(const std::string& path);
std::string read_link(const std::string& path);

/// The entries of a folder whose names are numbers: processes, threads or descriptors.
std::vector<int> numbered_entries(const std::string& folder);

/// What follows `key` and blanks on the first line of `text` that starts with it.
std::string value_after(std::string_view text, std::string_view key);

}  // namespace ddp
