#include "launcher/scratch/deletion_watch.hpp"

#include <fcntl.h>
#include <sys/inotify.h>

#include <cstring>

namespace ddp::launcher {

DeletionWatch::DeletionWatch(io::EventLoop& loop, std::function<void(std::string_view)> on_deleted)
    : on_deleted_(std::move(on_deleted)) {
  UniqueFd inotify(::inotify_init1(IN_CLOEXEC));
  inotify_ = std::make_shared<const UniqueFd>(::fcntl(inotify.get(), F_DUPFD_CLOEXEC, 3));
  if (!*inotify_) return;
  events_.emplace(loop, std::move(inotify),
                  io::PipeReader::Handlers{[this](std::string_view bytes) { on_events(bytes); }});
}

std::function<bool(const std::string&)> DeletionWatch::adder() const {
  return [inotify = inotify_](const std::string& folder) {
    constexpr std::uint32_t kEvents = IN_DELETE | IN_MOVED_FROM | IN_DELETE_SELF | IN_MOVE_SELF;
    return ::inotify_add_watch(inotify->get(), folder.c_str(), kEvents) >= 0;
  };
}

void DeletionWatch::on_events(std::string_view rest) {
  while (!rest.empty()) {
    inotify_event event{};
    std::memcpy(&event, &rest.front(), sizeof event);
    const auto padded_name = rest.substr(sizeof event, event.len);
    on_deleted_(padded_name.substr(0, padded_name.find('\0')));
    rest.remove_prefix(sizeof event + event.len);
  }
}

}  // namespace ddp::launcher
