#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "launcher/diagnosis/frame.hpp"

namespace ddp::launcher {

/// The end of a worker's stderr, in bounded memory.
class StderrTail {
 public:
  void append(std::string_view bytes, TimePoint now);

  /// See the free function. A traceback after which the worker went on is just more text.
  std::string excerpt() const;
  std::size_t size() const { return tail_.size(); }
  std::string_view text() const { return tail_; }

  /// When the Python traceback that the text ends with began, if that was moments before `now`.
  /// A rank takes long to exit after raising, often longer than the peers that it brings down.
  std::optional<TimePoint> raised_at(TimePoint now) const;

  /// The same, however long ago.
  bool ends_with_traceback() const;
  /// Of the last traceback, whatever has followed it. One that Python calls ignored does not count.
  std::optional<TimePoint> last_traceback_at() const { return last_traceback_at_; }
  std::string last_exception() const;
  /// Whether the worker has stopped waiting for other ranks, since a collective timed out or a peer went away.
  bool ends_with_giving_up() const;
  /// Whether the latest bytes began a traceback.
  bool began_traceback(TimePoint now) const { return traceback_at_ == now; }

 private:
  std::string tail_;
  std::optional<TimePoint> traceback_at_;  // Cleared when the worker goes on after it.
  std::optional<TimePoint> last_traceback_at_;
};

/// The few lines of `text` that best tell an error: of a final traceback, the user's own frames, the innermost ones and
/// the message; or else the last lines. They are shortened, and free of colour codes, of PyTorch's C++ backtraces and
/// of what carriage returns overwrote.
std::string excerpt(std::string_view text);

/// The last dozen lines, cleaned likewise.
std::string last_lines(std::string_view text);

/// The stack that faulthandler has printed for a fatal signal, innermost frame first. Nothing if it has printed none.
std::optional<std::vector<Frame>> crash_stack(std::string_view text);

/// The last line that has something to read, cleaned likewise.
std::string last_line(std::string_view text);

/// Whether an excerpt only tells that another rank went away.
bool blames_peer(std::string_view excerpt);

}  // namespace ddp::launcher
