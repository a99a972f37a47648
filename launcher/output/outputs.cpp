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

void Outputs::flush(Duration patience, io::Callback done) {
  if (!out_) return err_.outflow().flush(patience, std::move(done));
  out_->outflow().flush(patience, [this, patience, done = std::move(done)] { err_.outflow().flush(patience, done); });
}

}  // namespace ddp::launcher
