#include "launcher/diagnosis/hook_note.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kLongestTraceback = std::size_t{128} * 1024;
constexpr std::size_t kMostRecordedCalls = 64;

}  // namespace

std::optional<HookNote> parse_hook_note(std::string_view line) {
  if (!line.starts_with("hook\t")) return std::nullopt;
  auto fields = split(line, '\t');
  fields.resize(std::max<std::size_t>(fields.size(), 5));
  return HookNote{parse_integer<int>(fields[1]).value_or(0), fields[2], {fields.begin() + 3, fields.end()}};
}

bool is_about_saves(const HookNote& note) {
  constexpr std::array<std::string_view, 5> kKinds = {"began", "saving", "saved", "save_failed", "not_saved"};
  return std::ranges::count(kKinds, note.kind) > 0;
}

void PythonEnd::add(const HookNote& note) {
  if (note.pid != pid) {
    // A helper, such as multiprocessing's resource tracker, ends after the process that has failed.
    if (note.kind == "ended" && (exit_code.value_or(0) != 0 || !traceback.empty())) return;
    *this = {.pid = note.pid};
  }
  const auto& fields = note.fields;
  if (note.kind == "exit") {
    std::vector<Frame> stack;
    for (std::size_t index = 1; index + 2 < fields.size(); index += 3)
      stack.push_back({fields[index], parse_integer<int>(fields[index + 1]).value_or(0), fields[index + 2]});
    const Frame* own = own_frame(stack);
    exit_code = parse_integer<int>(fields[0]);
    exit_place = own != nullptr ? own->brief() : "";
  }
  if (note.kind == "error" && traceback.size() < kLongestTraceback) traceback += fields[0] + '\n';
  if (note.kind == "recorder" && recorder.size() < kMostRecordedCalls) recorder[fields[0]] = fields[1];
  if (note.kind == "ended") ran_exit_handlers = true;
}

}  // namespace ddp::launcher
