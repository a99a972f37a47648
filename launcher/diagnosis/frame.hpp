#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ddp::launcher {

/// Of a Python stack.
struct Frame {
  std::string file;
  int line = 0;
  std::string function;

  /// "train.py:91 in main".
  std::string brief() const;
  auto operator<=>(const Frame&) const = default;
};

/// Numbers frames from 0, so that many stacks can share them.
class FrameTable {
 public:
  int number_of(const Frame& frame);
  const std::vector<Frame>& all() const { return all_; }

 private:
  std::vector<Frame> all_;
  std::map<Frame, int> numbers_;
};

/// From a line as faulthandler prints it.
std::optional<Frame> parse_frame(std::string_view line);

/// Whether the file is Python's, an installed package's, or made up, as `<string>` is.
bool is_library(std::string_view file);

bool is_data_loader(const Frame& frame);

/// Where the user would look, in a stack that starts with the innermost frame: the first of the user's own. Of a
/// program that is all installed, it is the first outside PyTorch and Python's library. Null if there is none.
const Frame* own_frame(std::span<const Frame> stack);

}  // namespace ddp::launcher
