#include "launcher/output/bounded_writer.hpp"

#include <cerrno>

#include "base/text.hpp"

namespace ddp::launcher {

constexpr Duration kFirstWaitReport = 3s;
constexpr std::size_t kKiB = 1024;
constexpr std::size_t kCongestedAbove = 1024 * kKiB;
constexpr std::size_t kRoomBelow = 512 * kKiB;
constexpr std::size_t kBaseLimit = 4096 * kKiB;
constexpr std::size_t kLimitPerWorker = 512 * kKiB;
constexpr std::size_t kSmallWrite = 4 * kKiB;  // Such as the failure report, for which some room is kept.

BoundedWriter::BoundedWriter(io::EventLoop& loop, Handlers handlers)
    : handlers_(std::move(handlers)),
      writer_(loop,
              [this](const std::string& name, int error) {
                handlers_.on_trouble(fmt::format("{}. The job goes on, and what cannot be written is lost.",
                                                 error == EPIPE
                                                     ? fmt::format("{} was closed", name)
                                                     : fmt::format("cannot write to {}: {}", name, error_text(error))));
              }),
      stall_(loop) {}

void BoundedWriter::allow_dropping(int workers) {
  // What was queued while nothing could be dropped must not crowd out the workers' final output.
  if (!limit_) limit_ = writer_.backlog() + kBaseLimit + kLimitPerWorker * static_cast<std::size_t>(workers);
  limit_expires_ = false;
}

void BoundedWriter::forbid_dropping() {
  limit_expires_ = true;
  if (!congested_) limit_.reset();
}

void BoundedWriter::write(const std::shared_ptr<const Destination>& destination, std::string bytes) {
  if (bytes.empty()) return;
  name_ = destination->name;
  const auto backlog = writer_.backlog() + bytes.size();
  if (limit_ && backlog > *limit_ + (bytes.size() <= kSmallWrite ? kCongestedAbove : 0)) {
    dropped_ += bytes.size();
    return;
  }
  writer_.write(destination, std::move(bytes));
  if (congested_ || backlog <= kCongestedAbove || on_flushed_) return;
  congested_ = true;
  writer_.when_backlog_within(kRoomBelow, [this] {
    congested_ = false;
    if (limit_expires_) limit_.reset();
    handlers_.on_room();
    report_dropped();
  });
}

void BoundedWriter::flush(Duration timeout, io::Callback done) {
  report_dropped();
  on_flushed_ = std::move(done);
  watch_progress(timeout, {});
  writer_.when_backlog_within(0, [this] {
    stall_.cancel();
    io::call_once(on_flushed_);
  });
}

void BoundedWriter::watch_progress(Duration timeout, Duration stalled_for) {
  const auto step = std::min(stalled_for + kFirstWaitReport, timeout - stalled_for);
  stall_.after(step, [this, timeout, stalled = stalled_for + step, before = writer_.progress()] {
    if (writer_.progress() != before) {
      watch_progress(timeout, {});
    } else if (stalled < timeout) {
      handlers_.on_trouble(fmt::format("waiting for {} to accept the last {} bytes", name_, writer_.backlog()));
      watch_progress(timeout, stalled);
    } else {
      handlers_.on_trouble(fmt::format("{} accepted no output for {}; the last {} bytes are lost", name_,
                                       format_duration(timeout), writer_.backlog()));
      io::call_once(on_flushed_);
    }
  });
}

void BoundedWriter::report_dropped() {
  if (dropped_ == 0) return;
  const auto text =
      fmt::format("{} was too slow while workers were stopping; {} bytes of output are lost", name_, dropped_);
  dropped_ = 0;
  handlers_.on_trouble(text);
}

}  // namespace ddp::launcher
