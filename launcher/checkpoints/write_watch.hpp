#pragma once

#include <map>
#include <set>
#include <vector>

#include "launcher/process/open_files.hpp"

namespace ddp::launcher {

/// Tells, during a stop, which workers are in the middle of writing a file. Pure: looks at their open files go in.
///
/// A file's name says how long it may stand still and how fast it must grow, so that a log holds nothing up.
class WriteWatch {
 public:
  /// Those whose files count if this look is the first to see them.
  struct Workers {
    std::set<int> newly_due;     ///< They would be signalled now.
    std::set<int> stepped;       ///< Since the first look.
    std::set<int> in_same_save;  ///< Only if they are writers already, and only for files named as checkpoints are.
  };

  void looked(const WorkersFiles& seen, const Workers& workers, TimePoint now);

  void signalled(int worker);

  /// Each with one of its files.
  std::map<int, std::string> writers(TimePoint now) const;
  /// The files that were being written when they were last seen, each with its worker.
  std::map<std::string, int> unfinished() const;
  /// Those that living writers have closed before a signal, and after one.
  std::set<std::string> finished() const { return closed(false); }
  std::set<std::string> interrupted() const { return closed(true); }

 private:
  enum class Stage { open, closed, orphaned, ignored };
  struct File {
    int worker = 0;
    Stage stage = Stage::open;
    std::uint64_t bytes = 0;  // When it last counted as growing.
    TimePoint holds_until;
    std::uint64_t first_bytes = 0;
    TimePoint first_seen_at;
    bool was_signalled = false;
  };

  void begin(const OpenFile& file, bool is_part_of_save, TimePoint now);
  static void follow(File& file, const OpenFile& seen, bool has_stepped, TimePoint now);
  std::set<std::string> closed(bool was_signalled) const;

  std::map<std::string, File> files_;
  std::map<int, int> later_files_;  // By worker.
};

}  // namespace ddp::launcher
