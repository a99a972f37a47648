#pragma once

#include <list>

#include "base/text.hpp"
#include "launcher/scratch/scratch_folder.hpp"

namespace ddp::launcher {

/// A named pipe that workers write lines to. It always has a reader, so opening it never blocks. If it is removed, a
/// new one takes its place, and the old one is read for as long as a worker has it open.
class LinePipe {
 public:
  /// The folder's next make() makes it. That replaces an old pipe at `path`, but no other kind of file. A line of over
  /// 64 KiB is cut short.
  LinePipe(io::EventLoop& loop, ScratchFolder& folder, std::string path, std::function<void(std::string_view)> on_line);
  LinePipe(LinePipe&&) = delete;
  ~LinePipe() { folder_.drop(path_); }

  const std::string& path() const { return path_; }

  /// Takes what the pipe holds.
  void read();
  /// The same when the writers have gone, so also a last line without its newline.
  void drain();

 private:
  struct Reader {
    Reader(io::EventLoop& loop, UniqueFd end, LineSplitter splitter)
        : pipe(loop, std::move(end)), lines(std::move(splitter)) {}
    io::Watched pipe;
    LineSplitter lines;
  };
  using Readers = std::list<Reader>;

  void adopt(UniqueFd reading, UniqueFd writing);
  void read(Readers::iterator reader);

  io::EventLoop& loop_;
  ScratchFolder& folder_;
  std::string path_;
  std::function<void(std::string_view)> on_line_;
  Readers readers_;
  UniqueFd writer_;  // Of the newest, which so never comes to its end when a worker closes it.
  io::Lifetime lifetime_;
};

}  // namespace ddp::launcher
