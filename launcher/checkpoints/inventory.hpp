#pragma once

#include "launcher/checkpoints/judge.hpp"
#include "launcher/checkpoints/own_folder.hpp"
#include "rendezvous/protocol/messages.hpp"

namespace ddp::launcher {

struct InventoryReport {
  std::vector<JudgedCheckpoint> checkpoints;  ///< Oldest first, without those that were moved.
  std::vector<protocol::Notice> notices;
  std::optional<std::uint64_t> free_bytes;
  std::uint64_t folder_inode = 0;  ///< The same on all nodes that share the folder.
  std::string real_folder;         ///< The pattern's, as /proc would give it, with a final slash.
  std::string error;               ///< Why the folder cannot be read, if it cannot.
};

/// One node's view of the checkpoints on disk, and all that it does to them. Its functions block, and must be called
/// one at a time.
class Inventory {
 public:
  Inventory(CheckpointPattern pattern, std::string_view job) : pattern_(std::move(pattern)), own_(pattern_, job) {}

  /// Before an attempt: judges them, and moves the torn ones aside. Nodes other than the first give its
  /// `first_nodes_inode`. They keep no record, and move nothing in a folder that they share with it.
  InventoryReport prepare(int world_size, std::optional<std::uint64_t> first_nodes_inode);
  /// During an attempt: scans the newest few, and tells whether any has yet to be judged.
  bool has_news();
  /// Judges that scan.
  InventoryReport judge_news(const SaveEvidence& evidence);
  /// After an attempt.
  InventoryReport conclude(const SaveEvidence& evidence);

 private:
  void scan(std::size_t most);
  bool is_settled(const Checkpoint& checkpoint) const;
  InventoryReport judge_all(const SaveEvidence& evidence);
  void move_torn(InventoryReport& report);
  std::string why_not_to_move(const Checkpoint& checkpoint, const std::set<std::string>& open) const;
  std::set<std::string> open_anywhere(const std::string& real_folder) const;
  void describe_folder(InventoryReport& report) const;
  void save_record(InventoryReport& report) const;

  CheckpointPattern pattern_;
  OwnFolder own_;
  CheckpointRecord record_;
  std::vector<Checkpoint> scanned_;
};

/// The names of the checkpoints that these absolute paths are or lie in.
std::set<std::string> checkpoints_of(const std::set<std::string>& paths, const CheckpointPattern& pattern,
                                     const std::string& real_folder);

}  // namespace ddp::launcher
