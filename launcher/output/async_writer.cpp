#include "launcher/output/async_writer.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string_view>
#include <system_error>

#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"

namespace ddp::launcher {
namespace {

/// Small enough that a slow reader shows as progress, and that memory goes back as it is written.
constexpr std::size_t kChunkSize = std::size_t{64} * 1024;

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

/// fstat would make NFS send all that is buffered to the server.
bool is_deleted(const UniqueFd& file) {
  struct statx status{};
  return ::statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_NLINK, &status) == 0 &&
         (status.stx_mask & STATX_NLINK) != 0 && status.stx_nlink == 0;
}

int OpenFile::descriptor(const std::function<UniqueFd()>& open) {
  if (!fd_ || is_deleted(fd_)) {
    fd_ = open();
    ends_in_torn_line_ = false;
  }
  // A file system that copies on write may have had no room even for the cut. The next line must not join the rest.
  if (ends_in_torn_line_ && ::write(fd_.get(), "\n", 1) != 1) throw_errno();
  ends_in_torn_line_ = false;
  return fd_.get();
}

void OpenFile::take_back_torn_line(std::string_view written) {
  const auto torn = std::ssize(written.substr(written.rfind('\n') + 1));
  if (torn > 0) ends_in_torn_line_ = ::ftruncate(fd_.get(), ::lseek(fd_.get(), 0, SEEK_END) - torn) != 0;
}

/// At least one byte. Throws std::system_error.
std::size_t write_some(int fd, std::string_view bytes) {
  while (true) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written > 0) return static_cast<std::size_t>(written);
    const int error = written == 0 ? EIO : errno;
    if (error != EAGAIN && error != EINTR) throw std::system_error(error, std::generic_category());
    net::wait_until_ready(fd, POLLOUT, kNever);  // Another program may have left the console non-blocking.
  }
}

}  // namespace

struct AsyncWriter::Shared : std::enable_shared_from_this<Shared> {
  struct Job {
    std::shared_ptr<const Destination> destination;
    std::string bytes;
  };

  using OpenFiles = std::map<std::shared_ptr<const Destination>, OpenFile>;

  void run() {
    OpenFiles files;
    while (const auto job = next_job()) {
      perform(*job, files);
      // Only now that the file system has answered: a thread that waits in close() may not even die with its process.
      std::erase_if(files, [](const auto& entry) { return entry.first.use_count() == 1; });
    }
    for (auto& entry : files) entry.second.leave_open();
  }

  std::optional<Job> next_job() {
    std::unique_lock lock(mutex);
    wake.wait(lock, [this] { return abandoned || !jobs.empty(); });
    if (abandoned) return std::nullopt;
    Job job = std::move(jobs.front());
    jobs.pop_front();
    return job;
  }

  void perform(const Job& job, OpenFiles& files) {
    const Destination& destination = *job.destination;
    OpenFile* file = destination.open ? &files[job.destination] : nullptr;
    std::string_view rest = job.bytes;
    try {
      const int fd = file != nullptr ? file->descriptor(destination.open) : destination.fd.get();
      while (!rest.empty()) {
        const auto written = write_some(fd, rest.substr(0, kChunkSize));
        rest.remove_prefix(written);
        advance(written);
      }
    } catch (const std::system_error& error) {
      if (file != nullptr && destination.whole_lines)
        file->take_back_torn_line(std::string_view(job.bytes).substr(0, job.bytes.size() - rest.size()));
      complain(destination.name, error.code().value());
      advance(rest.size());
    }
  }

  void advance(std::size_t size) {
    const std::lock_guard lock(mutex);
    backlog -= size;
    progress += size;
    notify_if_drained();
  }

  void complain(const std::string& name, int error) {
    const std::lock_guard lock(mutex);
    if (!on_error) return;
    notify([name, error, handler = on_error] { handler(name, error); });
    on_error = {};
  }

  void notify_if_drained() {
    if (on_drained && backlog <= drained_size) notify(std::exchange(on_drained, {}));
  }

  void notify(io::Callback callback) {
    post([weak = weak_from_this(), callback = std::move(callback)] {
      if (const auto self = weak.lock(); self && !self->abandoned) callback();
    });
  }

  std::function<void(io::Callback)> post;
  std::mutex mutex;
  std::condition_variable wake;
  std::deque<Job> jobs;
  std::size_t backlog = 0;
  std::uint64_t progress = 0;
  std::size_t drained_size = 0;
  io::Callback on_drained;
  std::function<void(const std::string&, int)> on_error;
  bool abandoned = false;  // Written only on the loop's thread.
};

AsyncWriter::AsyncWriter(io::EventLoop& loop, std::function<void(const std::string&, int)> on_error)
    : shared_(std::make_shared<Shared>()) {
  shared_->post = loop.poster();
  shared_->on_error = std::move(on_error);
  start_detached([shared = shared_] { shared->run(); });  // Now, while a lack of threads costs no job.
}

AsyncWriter::~AsyncWriter() {
  const std::lock_guard lock(shared_->mutex);
  shared_->abandoned = true;
  shared_->wake.notify_one();
}

void AsyncWriter::write(std::shared_ptr<const Destination> destination, std::string bytes) {
  if (bytes.empty()) return;
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->backlog += bytes.size();
    auto& jobs = shared_->jobs;
    if (!jobs.empty() && jobs.back().destination == destination &&
        jobs.back().bytes.size() + bytes.size() <= kChunkSize) {
      jobs.back().bytes += bytes;
    } else {
      jobs.push_back({std::move(destination), std::move(bytes)});
    }
  }
  shared_->wake.notify_one();
}

void AsyncWriter::create(std::shared_ptr<const Destination> file) {
  const std::lock_guard lock(shared_->mutex);
  shared_->jobs.push_back({.destination = std::move(file)});
  shared_->wake.notify_one();
}

std::size_t AsyncWriter::backlog() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->backlog;
}

std::uint64_t AsyncWriter::progress() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->progress;
}

void AsyncWriter::when_backlog_within(std::size_t size, io::Callback callback) {
  const std::lock_guard lock(shared_->mutex);
  shared_->drained_size = size;
  shared_->on_drained = std::move(callback);
  shared_->notify_if_drained();
}

}  // namespace ddp::launcher
