#pragma once

#include "launcher/output/bounded_writer.hpp"
#include "launcher/output/line_mux.hpp"

namespace ddp::launcher {

/// One of the launcher's standard streams, shared line by line between workers and the launcher itself.
class Console {
 public:
  /// `on_room` also tells that a source which was backed up may be fed again.
  Console(io::EventLoop& loop, int fd, std::string name, BoundedWriter::Handlers handlers);

  bool is_terminal() const { return terminal_; }
  int fd() const { return destination_->fd.get(); }
  BoundedWriter& writer() { return writer_; }

  LineMux::SourceId open(std::string prefix) { return mux_.open(std::move(prefix)); }
  void write(LineMux::SourceId source, std::string_view bytes);
  void close(LineMux::SourceId source);
  /// The user has answered the source's prompt.
  void note_enter(LineMux::SourceId source);
  bool has_room_for(LineMux::SourceId source) const { return !writer_.congested() && !mux_.backed_up(source); }

  /// The launcher's own whole lines.
  void say(std::string_view lines);

 private:
  void drain();
  TimePoint mux_time() const;

  std::shared_ptr<const Destination> destination_;
  bool terminal_;
  std::function<void()> on_room_;
  LineMux mux_;
  BoundedWriter writer_;
  io::Timer timer_;
  bool source_backed_up_ = false;
  // The mux's clock stands still during congestion: a line whose end we have not read is not late.
  TimePoint congested_since_ = kNever;
  Duration time_congested_{};
};

/// Whether two descriptors lead to the same terminal, pipe or file.
bool same_destination(int left, int right);

}  // namespace ddp::launcher
