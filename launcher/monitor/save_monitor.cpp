#include "launcher/monitor/save_monitor.hpp"

#include "launcher/checkpoints/catalog.hpp"
#include "launcher/checkpoints/scan.hpp"

namespace ddp::launcher {

constexpr std::size_t kMostOpenSaves = 1024;
constexpr Duration kTimeToCheckFiles = 2s;

SaveMonitor::SaveMonitor(AttemptState& attempt) : attempt_(attempt) {
  attempt_.on_note = [this](int worker, const HookNote& note) { on_note(worker, note); };
  attempt_.on_reported_step = [this](std::int64_t step) { on_reported_step(step); };
}

SaveMonitor::~SaveMonitor() {
  std::int64_t last_step = 0;
  for (const RankTracker& rank : attempt_.sampler.ranks()) last_step = std::max(last_step, rank.step().value_or(0));
  history_.attempt_ended(last_step);
  if (attempt_.has_stepped()) history_.stepped_in(attempt_.assignment.attempt);
}

void SaveMonitor::on_note(int worker, const HookNote& note) {
  if (note.kind == "began") {
    if (attempt_.assignment.first_rank + worker == 0) on_first_step(note);
    return;
  }
  const auto& path = note.fields[0];
  if (note.kind == "saving") {
    if (paths_.open.size() + paths_.failed.size() >= kMostOpenSaves) return;
    writer_of_[path] = worker;
    paths_.open.insert(path);
    if (note.fields[1] == "draft") paths_.drafted.insert(path);
    return;
  }
  const bool is_in_place = paths_.open.contains(path) && !paths_.drafted.contains(path);
  paths_.open.erase(path);
  paths_.drafted.erase(path);
  if (note.kind == "save_failed" && is_in_place) paths_.failed.insert(path);
  if (note.kind == "saved") paths_.failed.erase(path);
  if (!paths_.failed.contains(path)) writer_of_.erase(path);
  if (note.kind != "saved") return;

  attempt_.sampler.read_step_clocks();
  if (attempt_.has_stepped()) history_.saved(path);
  const auto moment = [&](std::size_t field) {
    const auto microseconds = parse_integer<std::uint64_t>(note.fields[field]).value_or(0);
    return std::clamp(TimePoint(from_seconds(static_cast<double>(microseconds) / 1e6)), started_, Clock::now());
  };
  if (note.fields.size() > 2) context_.record.ledger().saved(moment(1), moment(2));
  if (on_saved_) on_saved_();
}

void SaveMonitor::on_first_step(const HookNote& note) {
  using enum FirstStep::OptimizerState;
  FirstStep step{.optimizer = note.fields[0] == "loaded" ? loaded : note.fields[0] == "new" ? fresh : none};
  if (const auto age = parse_integer<std::uint32_t>(note.fields[1])) step.newest_load_age = std::chrono::seconds(*age);
  const bool has_checkpoint = context_.checkpoints != nullptr && context_.checkpoints->resumed_from();
  began_again(history_.began_again(step, has_checkpoint, Clock::now()));
}

void SaveMonitor::on_reported_step(std::int64_t step) {
  if (!has_reported_step_ && attempt_.assignment.node_rank == 0) began_again(history_.began_again(step));
  has_reported_step_ = true;
}

void SaveMonitor::began_again(const std::string& evidence) {
  if (evidence.empty()) return;
  attempt_.peers.send(PeerChannel::To::all, BeganAgain{});
  const CheckpointCatalog* catalog = context_.checkpoints;
  // The launcher has then said that there is nothing to resume from.
  if (catalog != nullptr && !catalog->resumed_from()) return;
  if (!context_.record.is_news("began again")) return;
  const auto saved = catalog != nullptr ? catalog->path_of(*catalog->resumed_from()) : history_.saved_before();
  const char* remedy = catalog == nullptr ? "Have the script load its newest checkpoint, or let ddplaunch pass it: "
                                            "--checkpoints PATTERN --resume-with '--resume ${checkpoint}'"
                       : catalog->spec().resume_with.empty()
                           ? "Add --resume-with, or have the script load $DDP_CHECKPOINT"
                           : "Check that the script acts on the arguments in --resume-with";
  context_.reporter.warn("the training seems to have begun from step 0 again: {}.{} {}.", evidence,
                         saved.empty() ? "" : fmt::format(" It may overwrite {}.", saved), remedy);
}

void SaveMonitor::receive(BeganAgain) { context_.record.ledger().lose(TimePoint::min(), started_); }

void SaveMonitor::workers_ended(const WriteWatch& writes, bool may_restart, io::Callback done) {
  paths_.closed = writes.finished();
  paths_.interrupted = writes.interrupted();
  for (const auto& path : paths_.open) {
    if (!paths_.drafted.contains(path)) paths_.cut_off.insert(path);
  }
  for (const auto& [path, worker] : writes.unfinished()) {
    if (contains(path, kOwnFolderName)) continue;
    if (attempt_.sampler.ranks().at(static_cast<std::size_t>(worker)).exit_status() == 0) {
      paths_.interrupted.insert(path);
      continue;
    }
    paths_.cut_off.insert(path);
    writer_of_.emplace(path, worker);
  }
  paths_.open.clear();
  if (paths_.cut_off.empty() && paths_.failed.empty()) return done();

  // Its writer may have died just after the last byte, or have renamed it.
  const auto find_damaged = [cut_off = paths_.cut_off, failed = paths_.failed] {
    auto damaged = cut_off;
    std::erase_if(damaged, [](const auto& path) { return read_form(path) == FileForm::whole; });
    damaged.insert(failed.begin(), failed.end());
    std::erase_if(damaged, [](const auto& path) { return !read_form(path); });
    return damaged;
  };
  disk_.run(find_damaged, kTimeToCheckFiles, [this, may_restart, done = std::move(done)](const auto& damaged) {
    report_cut_off(damaged.value_or(paths_.cut_off), may_restart);
    done();
  });
}

void SaveMonitor::report_cut_off(const std::set<std::string>& paths, bool may_restart) {
  FilesCutOff news;
  for (const auto& path : paths) {
    const int rank = attempt_.assignment.first_rank + writer_of_.at(path);
    news.files.push_back({path, context_.spec.node.name, rank, attempt_.assignment.attempt});
    if (may_restart) context_.reporter.warn("{} was cut off while rank {} was writing it", path, rank);
  }
  if (news.files.empty()) return;
  receive(news);
  attempt_.peers.send(PeerChannel::To::all, news);
}

}  // namespace ddp::launcher
