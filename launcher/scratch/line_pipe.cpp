#include "launcher/scratch/line_pipe.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <system_error>

namespace ddp::launcher {
namespace {

constexpr std::size_t kPipeSize = std::size_t{64} * 1024;

struct PipeEnds {
  UniqueFd reading;
  UniqueFd writing;
};

/// The pipe's file, for the scratch folder's thread.
class PipeFile {
 public:
  explicit PipeFile(std::string path) : path_(std::move(path)) {}

  /// Gives nothing if it is still there. Throws std::system_error.
  std::optional<PipeEnds> make() {
    struct stat status{};
    const bool exists = ::lstat(path_.c_str(), &status) == 0;
    if (made_ && exists && S_ISFIFO(status.st_mode)) return std::nullopt;
    // A worker that wrote while the pipe was missing has left a file in its place.
    const bool is_stray = made_ && exists && S_ISREG(status.st_mode) && status.st_uid == ::geteuid();
    const UniqueFd stray(is_stray ? open(O_RDONLY) : -1);
    if (is_stray || S_ISFIFO(status.st_mode)) ::unlink(path_.c_str());
    if (::mkfifo(path_.c_str(), S_IRUSR | S_IWUSR) != 0) throw_errno();
    PipeEnds ends{.reading = UniqueFd(open(O_RDONLY))};
    if (ends.reading) ends.writing.reset(open(O_WRONLY));
    if (!ends.writing) {
      const int error = errno;
      ::unlink(path_.c_str());  // Without a reader, it would block whoever opens it.
      throw std::system_error(error, std::generic_category());
    }
    made_ = true;
    if (stray) copy_start(stray, ends.writing);
    return ends;
  }

  void remove() const {
    if (made_) ::unlink(path_.c_str());
  }

 private:
  int open(int access) const { return ::open(path_.c_str(), access | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC); }

  static void copy_start(const UniqueFd& from, const UniqueFd& to) {
    std::array<char, kPipeSize> buffer;
    const ssize_t size = ::read(from.get(), buffer.data(), buffer.size());
    if (size > 0) std::ignore = ::write(to.get(), buffer.data(), static_cast<std::size_t>(size));
  }

  std::string path_;
  bool made_ = false;
};

}  // namespace

LinePipe::LinePipe(io::EventLoop& loop, ScratchFolder& folder, std::string path,
                   std::function<void(std::string_view)> on_line)
    : loop_(loop), folder_(folder), path_(std::move(path)), on_line_(std::move(on_line)) {
  const auto file = std::make_shared<PipeFile>(path_);
  const auto take =
      lifetime_.guard([this](PipeEnds& ends) { adopt(std::move(ends.reading), std::move(ends.writing)); });
  // The ends come by themselves, since a pipe that is made after the wait for it has ended needs its reader too.
  const auto make = [file, take, post = loop.poster()] {
    if (auto ends = file->make()) post([take, made = std::make_shared<PipeEnds>(std::move(*ends))] { take(*made); });
  };
  folder.keep(path_, {.make = make, .remove = [file] { file->remove(); }});
}

void LinePipe::adopt(UniqueFd reading, UniqueFd writing) {
  writer_ = std::move(writing);
  const auto reader = readers_.emplace(readers_.end(), loop_, std::move(reading), LineSplitter(kPipeSize, on_line_));
  reader->pipe.when_readable([this, reader] { read(reader); });
}

void LinePipe::read() {
  for (auto next = readers_.begin(); next != readers_.end();) {
    const auto reader = next;
    ++next;
    read(reader);
  }
}

void LinePipe::drain() {
  read();
  for (Reader& reader : readers_) reader.lines.finish();
}

void LinePipe::read(Readers::iterator reader) {
  std::array<char, kPipeSize> buffer;
  const ssize_t size = ::read(reader->pipe.fd(), buffer.data(), buffer.size());
  if (size == 0) {
    reader->lines.finish();
    readers_.erase(reader);
    return;
  }
  if (size > 0) reader->lines.feed({buffer.data(), static_cast<std::size_t>(size)});
  reader->pipe.when_readable([this, reader] { read(reader); });
}

}  // namespace ddp::launcher
