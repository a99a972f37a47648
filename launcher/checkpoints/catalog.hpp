#pragma once

#include "base/io/background.hpp"
#include "launcher/checkpoints/inventory.hpp"
#include "launcher/checkpoints/resume_policy.hpp"
#include "launcher/events/reporter.hpp"

namespace ddp::launcher {

/// What a launcher knows of --checkpoints from one attempt to the next. It runs the Inventory off the loop, and says
/// what that has to say. Each `done` is called once, with nothing if the file system does not answer in time.
class CheckpointCatalog {
 public:
  using Done = std::function<void(const std::optional<InventoryReport>&)>;

  CheckpointCatalog(io::EventLoop& loop, const JobSpec& spec, Reporter& reporter);

  const CheckpointSpec& spec() const { return *spec_.checkpoints; }
  std::string path_of(const std::string& name) const { return spec().pattern.folder + name; }
  /// What the Python hook needs for its atomic saves and aligned signals. Valid after prepare().
  Environment::Variables hook_variables() const;
  /// The names of the checkpoints that these absolute paths are or lie in. Valid after prepare().
  std::set<std::string> names_of(const std::set<std::string>& paths) const;

  // As in Inventory.
  void prepare(int world_size, std::optional<std::uint64_t> first_nodes_inode, Done done);
  void find_news(std::function<void(bool)> done);
  void judge_news(SaveEvidence evidence, Done done);
  void conclude(SaveEvidence evidence);
  /// Calls back when the last conclude() is over, or has had a few seconds.
  void when_concluded(io::Callback done);

  ResumePolicy& policy() { return policy_; }
  // Both take a name as the path.
  void resume_from(const std::optional<CheckpointView>& checkpoint);
  void saved(const CheckpointView& checkpoint);
  void set_on_saved(std::function<void(TimePoint)> on_saved) { on_saved_ = std::move(on_saved); }

  /// The name of the one that this attempt was given.
  const std::optional<std::string>& resumed_from() const { return resumed_from_; }
  /// That one, or the complete one that the job has saved since.
  std::optional<CheckpointView> newest() const;
  /// Of that. The earliest time if there is none.
  TimePoint saved_at() const { return newest_ ? newest_->saved_at : TimePoint::min(); }
  /// Whether the last full scan could not judge the newest, which the script may choose for itself.
  bool newest_is_unknown() const { return newest_is_unknown_; }

 private:
  struct Newest {
    std::string name;
    std::uint64_t bytes = 0;
    TimePoint saved_at;
  };

  void take(const InventoryReport& report);

  const JobSpec& spec_;
  Reporter& reporter_;
  std::string draft_prefix_;
  std::shared_ptr<Inventory> inventory_;
  std::string real_folder_;
  ResumePolicy policy_;
  std::optional<Newest> newest_;
  std::optional<std::string> resumed_from_;
  std::function<void(TimePoint)> on_saved_;
  bool newest_is_unknown_ = true;
  bool has_concluded_ = false;
  bool has_warned_of_space_ = false;
  io::Background disk_;
};

}  // namespace ddp::launcher
