#pragma once

#include <cstdint>
#include <string>

#include "base/io/event_loop.hpp"

namespace ddp::launcher {

/// Somewhere to write, and what to call it when that fails.
struct Destination {
  UniqueFd fd;  ///< Of a console.
  std::string name;
  /// For a file, which only the writer's thread touches: opens it for appending, or throws std::system_error. It is
  /// called again after a failure, and if the file has been deleted.
  std::function<UniqueFd()> open;
  /// The file is given whole lines, and a line that does not fit on the disk is taken back.
  bool whole_lines = false;
};

/// Writes in order on a thread of its own, since consoles and files can block for ever and the console's
/// blocking mode is shared with other programs. Bytes that cannot be written are dropped. Bounding the
/// backlog is up to the caller. Destroying it abandons what is left, without waiting, and
/// leaves its files open until the process ends.
class AsyncWriter {
 public:
  /// `on_error` runs on the loop, for the first error only. Throws ThreadError.
  AsyncWriter(io::EventLoop& loop, std::function<void(const std::string& name, int error_number)> on_error);
  AsyncWriter(AsyncWriter&&) = delete;
  ~AsyncWriter();

  void write(std::shared_ptr<const Destination> destination, std::string bytes);
  /// Has the file made in its turn, though nothing may ever be written to it.
  void create(std::shared_ptr<const Destination> file);

  std::size_t backlog() const;
  /// Grows as long as writing makes headway.
  std::uint64_t progress() const;

  /// Calls back once, on the loop, when the backlog is at most `size`. Replaces an earlier request.
  void when_backlog_within(std::size_t size, io::Callback callback);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace ddp::launcher
