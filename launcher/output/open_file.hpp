#pragma once

#include <functional>
#include <string_view>

#include "base/unique_fd.hpp"

namespace ddp::launcher {

/// A log file as its writer's thread holds it. Every call may block, and so may its destruction.
class OpenFile {
 public:
  /// Where to append. Uses `open` unless the file is open and still has a name. Throws std::system_error.
  int descriptor(const std::function<UniqueFd()>& open);

  /// After a write that failed behind these bytes, which began a line: cuts off what follows their last newline.
  void take_back_torn_line(std::string_view written);

  /// For the end of the process to close.
  void leave_open() { fd_.release(); }

 private:
  UniqueFd fd_;
  bool ends_in_torn_line_ = false;
};

}  // namespace ddp::launcher
