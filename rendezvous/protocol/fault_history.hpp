#pragma once

#include <map>
#include <string>

#include "base/time.hpp"

namespace ddp::protocol {

/// Remembers which machines keep costing the job an attempt. The first fault is free, the second and
/// third keep the machine out for a while, and the fourth for good. Half an hour without one clears them.
class FaultHistory {
 public:
  /// One attempt counts once, however many launchers the machine had in it.
  void add(const std::string& machine, int attempt, TimePoint now);

  /// When the machine may take part again: a time in the past if it may now, kNever if it is excluded.
  TimePoint barred_until(const std::string& machine) const;

 private:
  struct Record {
    int count = 0;
    int attempt = -1;
    TimePoint last;
  };
  std::map<std::string, Record> records_;
};

}  // namespace ddp::protocol
