#pragma once

#include <algorithm>
#include <array>

#include "launcher/output/console.hpp"
#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// How long, at the very end, a console that takes nothing is waited for.
namespace flush_timeout {
inline constexpr Duration kWhenStopped = 1s;
inline constexpr Duration kOnSuccess = 1h;  // Somebody may be reading in a pager.
inline Duration on_failure(const JobSpec& spec) { return std::max<Duration>(spec.shutdown_timeout, 5s); }
}  // namespace flush_timeout

/// Everywhere that the launcher writes: its stdout, its stderr and its log files.
class Outputs {
 public:
  Outputs(io::EventLoop& loop, std::function<void(const std::string&)> on_trouble);

  /// One console serves both streams when they lead to the same place, so that their lines do not mix either.
  Console& console(Stream stream) { return stream == Stream::out && out_ ? *out_ : err_; }
  BoundedWriter& files() { return files_; }

  /// Called when any of them has room again. Empty to stop.
  void set_on_room(io::Callback on_room) { on_room_ = std::move(on_room); }

  /// Stderr's may be listed twice.
  std::array<BoundedWriter*, 3> writers() { return {&console(Stream::out).writer(), &err_.writer(), &files_}; }

  /// The consoles; see BoundedWriter::flush. Stderr comes last, since it carries the news of the others.
  void flush(Duration timeout, io::Callback done);

 private:
  io::Callback on_room_;
  BoundedWriter::Handlers handlers_;
  Console err_;
  std::optional<Console> out_;
  BoundedWriter files_;
};

}  // namespace ddp::launcher
