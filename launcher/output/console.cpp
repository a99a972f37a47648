#include "launcher/output/console.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace ddp::launcher {

Console::Console(io::EventLoop& loop, int fd, std::string name, BoundedWriter::Handlers handlers)
    : destination_(
          std::make_shared<Destination>(Destination{UniqueFd(::fcntl(fd, F_DUPFD_CLOEXEC, 3)), std::move(name)})),
      terminal_(::isatty(fd) == 1),
      on_room_(std::move(handlers.on_room)),
      mux_(terminal_),
      writer_(loop, {.on_room =
                         [this] {
                           time_congested_ += Clock::now() - std::exchange(congested_since_, kNever);
                           drain();
                           on_room_();
                         },
                     .on_trouble = std::move(handlers.on_trouble)}),
      timer_(loop) {}

void Console::write(LineMux::SourceId source, std::string_view bytes) {
  mux_.feed(source, bytes, mux_time());
  drain();
  source_backed_up_ = source_backed_up_ || mux_.backed_up(source);
}

void Console::close(LineMux::SourceId source) {
  mux_.close(source, mux_time());
  drain();
}

void Console::note_enter(LineMux::SourceId source) {
  if (terminal_) mux_.note_echoed_newline(source, mux_time());
  drain();
}

void Console::say(std::string_view lines) {
  mux_.interject(lines);
  writer_.write(destination_, mux_.take_output());
  mux_.advance(mux_time());
  drain();
}

void Console::drain() {
  writer_.write(destination_, mux_.take_output());
  if (writer_.congested()) congested_since_ = std::min(congested_since_, Clock::now());
  const auto due = mux_.next_deadline();
  timer_.at(due == kNever || writer_.congested() ? kNever : due + time_congested_, [this] {
    mux_.advance(mux_time());
    drain();
  });
  if (source_backed_up_) on_room_();
  source_backed_up_ = source_backed_up_ && due != kNever;
}

TimePoint Console::mux_time() const { return std::min(Clock::now(), congested_since_) - time_congested_; }

bool same_destination(int left, int right) {
  struct stat first{};
  struct stat second{};
  return ::fstat(left, &first) == 0 && ::fstat(right, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace ddp::launcher
