#include "launcher/checkpoints/judge.hpp"

#include <algorithm>

#include "launcher/checkpoints/layout.hpp"
#include "launcher/checkpoints/order.hpp"

namespace ddp::launcher {
namespace {

using State = CheckpointState;

constexpr const char* kDiedWriting = "the job died while writing it";

class Judge {
 public:
  Judge(const Checkpoint& checkpoint, const Checkpoint* previous, const CheckpointRecord& record,
        const SaveEvidence& evidence)
      : checkpoint_(checkpoint), previous_(previous), evidence_(evidence) {
    if (const auto found = record.find(checkpoint.name); found != record.end()) entry_ = found->second;
  }

  /// `has_all_parts` is false for one rank's file, unless every rank's is there and whole.
  JudgedCheckpoint judge(bool has_all_parts) const {
    if (is_in(evidence_.open)) return result(State::writing);
    const auto layout = read_layout(checkpoint_, previous_, evidence_.world_size, is_new());
    if (layout.says == Layout::Says::torn) return result(State::torn, layout.why);
    if (is_recorded_as(State::complete)) return result(State::complete);
    if (is_recorded_as(State::torn)) return result(State::torn, layout.why.empty() ? kDiedWriting : layout.why);
    if (is_in(evidence_.failed)) return result(State::torn, "torch.save failed while writing it");
    const bool is_whole = layout.says == Layout::Says::whole && has_all_parts;
    // Times count only in a folder that is known to have been overwritten, since a copy changes them too.
    const bool is_mixed = entry_.complete_bytes > 0 && has_stale_mark(checkpoint_);
    if (is_whole && !is_mixed) return result(State::complete);
    if (is_in(evidence_.cut_off) && !is_recorded_as(State::unknown)) return result(State::torn, kDiedWriting);
    if (may_have_lost_its_writer()) return judge_by_size();
    if (has_been_passed()) return result(State::complete);
    if (layout.says == Layout::Says::lacks_ranks) return result(State::torn, layout.why);
    return result(State::unknown);
  }

 private:
  JudgedCheckpoint result(State state, std::string why = {}) const { return {checkpoint_, state, std::move(why)}; }
  bool is_in(const std::set<std::string>& names) const { return names.contains(checkpoint_.name); }
  bool is_unchanged() const { return entry_.fingerprint == checkpoint_.fingerprint; }
  bool is_recorded_as(State state) const { return is_unchanged() && entry_.state == state; }

  bool is_new() const {
    return evidence_.attempt_started_at && checkpoint_.changed_at >= *evidence_.attempt_started_at &&
           !is_recorded_as(State::unknown);
  }

  bool has_been_passed() const { return is_new() && evidence_.all_stepped_at > checkpoint_.changed_at; }

  /// It was open when it was last seen, and nobody saw how that ended.
  bool may_have_lost_its_writer() const {
    return evidence_.has_ended && entry_.state == State::writing && !is_in(evidence_.closed) &&
           evidence_.all_stepped_at != kNever;
  }

  /// Steps alone prove nothing here, since they go on during an asynchronous save.
  JudgedCheckpoint judge_by_size() const {
    const auto usual = entry_.complete_bytes > 0 ? entry_.complete_bytes : previous_ != nullptr ? previous_->bytes : 0;
    const bool is_short = usual > 0 ? checkpoint_.bytes < usual - usual / 10 : is_unchanged() && !has_been_passed();
    if (is_short) return result(State::torn, kDiedWriting);
    return result(usual > 0 && checkpoint_.bytes >= usual && has_been_passed() ? State::complete : State::unknown);
  }

  const Checkpoint& checkpoint_;
  const Checkpoint* previous_;
  const SaveEvidence& evidence_;
  RecordEntry entry_;
};

}  // namespace

std::vector<JudgedCheckpoint> judge_checkpoints(const std::vector<Checkpoint>& checkpoints,
                                                const CheckpointRecord& record, const SaveEvidence& evidence) {
  std::map<std::string, int> whole_parts;
  for (const auto& each : checkpoints) {
    if (read_layout(each, nullptr, evidence.world_size, false).says == Layout::Says::whole)
      ++whole_parts[without_rank(each.name)];
  }
  std::vector<JudgedCheckpoint> judged;
  const Checkpoint* previous = nullptr;
  for (const auto& each : checkpoints) {
    const auto save = without_rank(each.name);
    const bool has_all_parts = save == each.name || whole_parts[save] >= evidence.world_size;
    const bool is_alike = previous != nullptr && without_numbers(previous->name) == without_numbers(each.name);
    judged.push_back(Judge(each, is_alike ? previous : nullptr, record, evidence).judge(has_all_parts));
    if (judged.back().state == State::complete || judged.back().state == State::unknown) previous = &each;
  }
  return judged;
}

void update_record(CheckpointRecord& record, const std::vector<JudgedCheckpoint>& judged, bool has_ended) {
  for (const auto& each : judged) {
    if (!has_ended && (each.state == State::torn || each.state == State::unknown)) continue;
    RecordEntry& entry = record[each.name];
    entry.state = each.state;
    entry.fingerprint = each.fingerprint;
    if (each.state == State::complete) entry.complete_bytes = each.bytes;
  }
}

}  // namespace ddp::launcher
