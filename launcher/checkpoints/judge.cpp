#include "launcher/checkpoints/judge.hpp"

#include <algorithm>

#include "launcher/checkpoints/layout.hpp"
#include "launcher/checkpoints/order.hpp"

namespace ddp::launcher {
namespace {

using State = CheckpointState;

constexpr const char* kDiedWriting = "the job died while writing it";

/// How one rank's file stands beside those of the others. A checkpoint that is no such file is `all_whole`.
enum class Parts { all_whole, lacking, mixed };

class Judge {
 public:
  /// `previous` is the newest before it that is alike and not torn, or null.
  Judge(const Checkpoint& checkpoint, const JudgedCheckpoint* previous, const CheckpointRecord& record,
        const SaveEvidence& evidence)
      : checkpoint_(checkpoint), previous_(previous), evidence_(evidence) {
    if (const auto found = record.find(checkpoint.name); found != record.end()) entry_ = found->second;
  }

  JudgedCheckpoint judge(Parts parts) const {
    using enum Layout::Says;
    if (is_in(evidence_.open)) return result(State::writing);
    const auto layout = read_layout(checkpoint_, previous_, evidence_.world_size, is_new());
    if (layout.says == torn) return result(State::torn, layout.why);
    if (parts == Parts::mixed) return result(State::unknown);
    if (is_recorded_as(State::complete)) return result(State::complete);
    if (is_recorded_as(State::torn)) return result(State::torn, layout.why.empty() ? kDiedWriting : layout.why);
    if (is_in(evidence_.failed)) return result(State::torn, "torch.save failed while writing it");
    // Times count only in a folder that is known to have been overwritten, since a copy changes them too.
    const bool is_stale = was_complete() && has_stale_mark(checkpoint_);
    if (layout.says == whole && parts == Parts::all_whole && !is_stale) return result(State::complete);
    if (is_in(evidence_.cut_off) && !is_recorded_as(State::unknown)) return result(State::torn, kDiedWriting);
    if (layout.says == nothing && repeats_previous()) return result(State::complete);
    if (is_in(evidence_.interrupted) || may_have_lost_its_writer()) return judge_by_size();
    if (has_been_passed()) return result(State::complete);
    if (layout.says == unfinished || (layout.says == doubtful && is_new())) return result(State::torn, layout.why);
    const bool was_finished = is_in(evidence_.closed) && !checkpoint_.is_folder() && parts == Parts::all_whole;
    return result(was_finished && !is_short() ? State::complete : State::unknown);
  }

  bool was_complete() const { return entry_.complete_bytes > 0; }
  bool is_recorded_as(State state) const { return is_unchanged() && entry_.state == state; }
  bool is_unchanged() const { return entry_.fingerprint == checkpoint_.fingerprint; }
  bool has_been_passed() const { return is_new() && evidence_.all_stepped_at > checkpoint_.changed_at; }

 private:
  JudgedCheckpoint result(State state, std::string why = {}) const { return {checkpoint_, state, std::move(why)}; }
  bool is_in(const std::set<std::string>& names) const { return names.contains(checkpoint_.name); }

  bool is_new() const {
    return evidence_.attempt_started_at && checkpoint_.changed_at >= *evidence_.attempt_started_at &&
           !is_recorded_as(State::unknown);
  }

  bool repeats_previous() const {
    return !was_complete() && previous_ != nullptr && previous_->state == State::complete &&
           has_same_files(checkpoint_, *previous_);
  }

  /// It was open when it was last seen, and nobody saw how that ended.
  bool may_have_lost_its_writer() const {
    return evidence_.has_ended && entry_.state == State::writing && !is_in(evidence_.closed) &&
           evidence_.all_stepped_at != kNever;
  }

  std::uint64_t usual_bytes() const {
    return was_complete() ? entry_.complete_bytes : previous_ != nullptr ? previous_->bytes : 0;
  }
  bool is_short() const { return checkpoint_.bytes < usual_bytes() - usual_bytes() / 10; }

  /// Steps alone prove nothing here, since they go on during an asynchronous save. Nor does an exit with 0, which may
  /// be a signal handler's.
  JudgedCheckpoint judge_by_size() const {
    if (usual_bytes() > 0 ? is_short() : is_unchanged() && !has_been_passed()) return result(State::torn, kDiedWriting);
    const bool is_full = usual_bytes() > 0 && checkpoint_.bytes >= usual_bytes();
    return result(is_full && has_been_passed() ? State::complete : State::unknown);
  }

  const Checkpoint& checkpoint_;
  const JudgedCheckpoint* previous_;
  const SaveEvidence& evidence_;
  RecordEntry entry_;
};

/// `files` are those whose names differ only in a rank.
Parts judge_parts(const std::vector<const Checkpoint*>& files, const CheckpointRecord& record,
                  const SaveEvidence& evidence) {
  // As in "lora_rank16.pt".
  if (files.size() == 1 && rank_in(files.front()->name).value_or(evidence.world_size) >= evidence.world_size)
    return Parts::all_whole;
  int whole = 0;
  bool has_old = false;
  bool has_overwritten = false;
  for (const Checkpoint* file : files) {
    const Judge part(*file, nullptr, record, evidence);
    if (part.was_complete() && part.is_recorded_as(State::unknown) && files.size() > 1) return Parts::mixed;
    has_old = has_old || part.is_recorded_as(State::complete);
    has_overwritten = has_overwritten || (part.was_complete() && !part.is_unchanged() && !part.has_been_passed());
    if (read_layout(*file, nullptr, evidence.world_size, false).says == Layout::Says::whole) ++whole;
  }
  if (has_old && has_overwritten) return Parts::mixed;
  return whole >= evidence.world_size ? Parts::all_whole : Parts::lacking;
}

}  // namespace

std::vector<JudgedCheckpoint> judge_checkpoints(const std::vector<Checkpoint>& checkpoints,
                                                const CheckpointRecord& record, const SaveEvidence& evidence) {
  std::map<std::string, std::vector<const Checkpoint*>> saves;
  for (const auto& each : checkpoints) saves[without_rank(each.name)].push_back(&each);
  std::map<std::string, Parts> parts;
  for (const auto& [save, files] : saves) parts[save] = judge_parts(files, record, evidence);

  std::vector<JudgedCheckpoint> judged;
  judged.reserve(checkpoints.size());  // So that `previous` stays valid.
  const JudgedCheckpoint* previous = nullptr;
  for (const auto& each : checkpoints) {
    const bool is_alike = previous != nullptr && without_numbers(previous->name) == without_numbers(each.name);
    const Judge judge(each, is_alike ? previous : nullptr, record, evidence);
    judged.push_back(judge.judge(parts.at(without_rank(each.name))));
    if (judged.back().state == State::complete || judged.back().state == State::unknown) previous = &judged.back();
  }
  // A save is no better than its worst part.
  std::set<std::string> unfinished;
  for (const auto& each : judged) {
    if (each.state != State::complete) unfinished.insert(without_rank(each.name));
  }
  for (auto& each : judged) {
    if (each.state == State::complete && unfinished.contains(without_rank(each.name))) each.state = State::unknown;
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
