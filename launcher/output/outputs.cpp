#include "launcher/output/outputs.hpp"

namespace ddp::launcher {

Outputs::Outputs(io::EventLoop& loop, std::function<void(const std::string&)> on_trouble)
    : handlers_{.on_room =
                    [this] {
                      if (on_room_) on_room_();
                    },
                .on_trouble = std::move(on_trouble)},
      err_(loop, STDERR_FILENO, "stderr", handlers_),
      files_(loop, handlers_) {
  if (!same_destination(STDOUT_FILENO, STDERR_FILENO)) out_.emplace(loop, STDOUT_FILENO, "stdout", handlers_);
}

void Outputs::flush(Duration timeout, io::Callback done) {
  if (!out_) return err_.writer().flush(timeout, std::move(done));
  out_->writer().flush(timeout, [this, timeout, done = std::move(done)] { err_.writer().flush(timeout, done); });
}

}  // namespace ddp::launcher
