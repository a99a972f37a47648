#include "launcher/checkpoints/layout.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "launcher/checkpoints/order.hpp"

namespace ddp::launcher {
namespace {

using Says = Layout::Says;

constexpr std::string_view kTrainerState = "trainer_state.json";

/// `shape` has '#' for a number.
int count_files(const Checkpoint& folder, std::string_view shape) {
  return static_cast<int>(
      std::ranges::count_if(folder.files, [&](const auto& file) { return without_numbers(file.name) == shape; }));
}

std::string_view folder_part(std::string_view path) { return path.substr(0, path.rfind('/') + 1); }

/// torch.distributed.checkpoint writes .metadata last, beside its shards.
std::optional<std::string> missing_metadata(const Checkpoint& folder) {
  std::set<std::string_view> finished;
  for (const auto& file : folder.files) {
    if (file.name.ends_with(".metadata")) finished.insert(folder_part(file.name));
  }
  for (const auto& file : folder.files) {
    if (file.name.ends_with(".distcp") && !finished.contains(folder_part(file.name)))
      return fmt::format("{}.metadata", folder_part(file.name));
  }
  return std::nullopt;
}

/// save_model() writes Trainer's arguments too, and no state.
Layout without_trainer_state(const Checkpoint& folder, const Checkpoint* previous) {
  if (without_numbers(base_name(folder.name)) != "checkpoint-#") return {};
  const auto why = fmt::format("it has no {}", kTrainerState);
  if (count_files(folder, "rng_state_#.pth") > 0 || (previous != nullptr && count_files(*previous, kTrainerState) > 0))
    return {Says::unfinished, why};
  return count_files(folder, "training_args.bin") > 0 ? Layout{Says::doubtful, why} : Layout();
}

/// Each rank writes its own random state, and rank 0 does not wait for the others before it writes the state file.
Layout trainer_layout(const Checkpoint& folder, const Checkpoint* previous, int world_size, bool is_new) {
  const int parts = count_files(folder, "rng_state_#.pth");
  const int before = previous != nullptr ? count_files(*previous, "rng_state_#.pth") : 0;
  const int expected = std::min(world_size, before > 0 ? before : is_new || parts == 1 ? world_size : parts);
  if (parts == 0 || parts >= expected) return {Says::whole};
  return {Says::unfinished, fmt::format("it has the random state of only {} of {} ranks", parts, expected)};
}

/// A script may add files of its own after PyTorch's .metadata.
bool lacks_usual_files(const Checkpoint& folder, const Checkpoint& previous) {
  std::set<std::string> shapes;
  for (const auto& file : folder.files) shapes.insert(without_numbers(file.name));
  return std::ranges::any_of(previous.files,
                             [&](const auto& file) { return !shapes.contains(without_numbers(file.name)); });
}

}  // namespace

bool has_same_files(const Checkpoint& folder, const Checkpoint& other) {
  constexpr std::uint64_t kOneWrite = 4096;
  const auto sizes = [](const Checkpoint& of) {
    std::vector<std::pair<std::string, std::uint64_t>> sorted;
    sorted.reserve(of.files.size());
    for (const auto& file : of.files) sorted.emplace_back(without_numbers(file.name), file.bytes);
    std::ranges::sort(sorted);
    return sorted;
  };
  const auto is_like = [](const auto& file, const auto& old) {
    return file.first == old.first && 2 * file.second >= old.second;
  };
  const auto is_whole = [](const auto& file) { return file.form == FileForm::whole; };
  return folder.is_folder() && std::ranges::any_of(folder.files, is_whole) &&
         std::ranges::all_of(folder.files,
                             [&](const auto& file) { return is_whole(file) || file.bytes < kOneWrite; }) &&
         std::ranges::equal(sizes(folder), sizes(other), is_like);
}

bool has_stale_mark(const Checkpoint& checkpoint) {
  auto mark = kNever;
  auto weights = TimePoint::min();
  for (const auto& [name, form, changed_at, bytes] : checkpoint.files) {
    if (name.ends_with(".metadata") || name == kTrainerState) mark = std::min(mark, changed_at);
    if (name.ends_with(".distcp") || name.ends_with(".safetensors") || name == "optimizer.pt")
      weights = std::max(weights, changed_at);
  }
  return mark < weights;
}

Layout read_layout(const Checkpoint& checkpoint, const Checkpoint* previous, int world_size, bool is_new) {
  const auto& files = checkpoint.files;
  if (files.empty()) return {Says::torn, "it is empty"};
  const auto is_torn = [](const auto& file) { return file.form == FileForm::torn && !is_draft_name(file.name); };
  if (const auto torn = std::ranges::find_if(files, is_torn); torn != files.end())
    return {Says::torn, fmt::format("{} is cut short", checkpoint.is_folder() ? torn->name : "it")};
  if (!checkpoint.is_folder()) return {files.front().form == FileForm::whole ? Says::whole : Says::nothing};

  if (const auto missing = missing_metadata(checkpoint)) return {Says::torn, fmt::format("it has no {}", *missing)};
  if (count_files(checkpoint, kTrainerState) > 0) return trainer_layout(checkpoint, previous, world_size, is_new);
  if (auto layout = without_trainer_state(checkpoint, previous); layout.says != Says::nothing) return layout;
  if (count_files(checkpoint, ".metadata") > 0 && (previous == nullptr || !lacks_usual_files(checkpoint, *previous)))
    return {Says::whole};
  return {};
}

}  // namespace ddp::launcher
