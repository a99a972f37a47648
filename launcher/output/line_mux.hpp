#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/time.hpp"

namespace ddp::launcher {

/// Merges byte streams into one, so that their lines never mix. Pure: bytes and time in, bytes out.
///
/// Whole lines pass at once. An unfinished one, such as a prompt, is shown after a moment, and its source
/// then has the line to itself. Others wait for it to end, but not for long, and not for a progress bar,
/// which redraws itself anyway: the line is then broken with a newline, the only byte ever added
/// besides prefixes. On a terminal, bars take turns on one line instead.
class LineMux {
 public:
  using SourceId = std::uint64_t;

  explicit LineMux(bool terminal) : terminal_(terminal) {}

  SourceId open(std::string prefix);
  void feed(SourceId id, std::string_view bytes, TimePoint now);
  /// What the source has left still comes out.
  void close(SourceId id, TimePoint now);

  /// If the open line is this source's, the terminal has ended it.
  void note_echoed_newline(SourceId id, TimePoint now);

  /// Puts whole lines out at once, ahead of all that waits.
  void interject(std::string_view lines);

  /// Whether the source has so much waiting that it should not be fed for now.
  bool backed_up(SourceId id) const;

  void advance(TimePoint now);
  TimePoint next_deadline() const;
  std::string take_output() { return std::exchange(output_, {}); }

 private:
  struct Source {
    std::string prefix;
    std::string pending;
    TimePoint partial_since;
    bool closed = false;
    bool cut_off = false;  // Its last line was ended for it.
  };

  void release_lines(SourceId id, TimePoint now);
  void release_partial(SourceId id, TimePoint now);
  bool claim_line(SourceId id, bool for_bar, TimePoint now);
  void break_line(bool in_place);
  void emit(SourceId id, std::size_t size);
  void emit_prefixed(const std::string& prefix, std::string_view text);
  void note_written(std::string_view text);
  Duration timeout() const;

  bool terminal_;
  SourceId next_id_ = 0;
  std::map<SourceId, Source> sources_;
  std::vector<SourceId> waiting_;  // Those with pending bytes, longest first.
  std::string output_;

  SourceId owner_ = 0;  // Of the open line.
  bool line_open_ = false;
  bool at_margin_ = true;
  bool line_is_bar_ = false;
  TimePoint contested_since_ = kNever;
};

}  // namespace ddp::launcher
