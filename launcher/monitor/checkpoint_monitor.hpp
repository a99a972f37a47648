#pragma once

#include "launcher/checkpoints/catalog.hpp"
#include "launcher/monitor/save_monitor.hpp"

namespace ddp::launcher {

/// Learns which checkpoints an attempt completes. Node rank 0 scans the folder, and when something has changed, it
/// asks every node what is still open and when its ranks last stepped.
class CheckpointMonitor {
 public:
  CheckpointMonitor(AttemptState& attempt, CheckpointCatalog& catalog, SaveMonitor& saves)
      : attempt_(attempt), catalog_(catalog), saves_(saves) {}
  CheckpointMonitor(CheckpointMonitor&&) = delete;
  /// Has the catalog judge what the attempt has left.
  ~CheckpointMonitor();

  /// The workers are about to start.
  void start();
  /// After the SaveMonitor has taken that in.
  void workers_ended();

  void receive(const SavePoll& poll);
  void receive(const NodeSaves& saves);
  void receive(const CheckpointSaved& saved);

 private:
  struct Node {
    NodeSaves saves;
    std::optional<TimePoint> stepped_at;
    bool has_ended = false;
  };

  void scan();
  void scan_later();
  void judge();
  NodeSaves own_saves();
  SaveEvidence evidence() const;
  void charge_save(TimePoint began, TimePoint ended);

  AttemptState& attempt_;
  CheckpointCatalog& catalog_;
  SaveMonitor& saves_;
  std::optional<TimePoint> started_;
  std::map<int, Node> nodes_;
  bool is_scanning_ = false;
  bool wants_scan_ = false;
  Duration scan_took_{};
  int poll_ = 0;
  TimePoint polled_at_;
  std::optional<std::set<int>> answered_;  // While a poll is open.
  io::Timer timer_{attempt_.context.loop};
  io::Background processes_{attempt_.context.loop};
  io::Lifetime lifetime_;
};

}  // namespace ddp::launcher
