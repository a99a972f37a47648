#include "launcher/monitor/python_probe.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/python/sources.hpp"

namespace ddp::launcher {
namespace {

// python/sitecustomize.py has the other end of these.
constexpr std::string_view kName = "ddp-stacks";
constexpr const char* kHookFile = "sitecustomize.py";
constexpr std::string_view kHookCode = "<ddplaunch ";
constexpr int kProfile = 60;
constexpr int kLook = 61;
constexpr int kLookDeeply = 62;
constexpr int kDumpWithoutGil = 63;

constexpr Duration kAnswerTimeout = 2s;
constexpr Duration kDumpTimeout = 500ms;
constexpr Duration kPollInterval = 20ms;
/// A thread that waits for the GIL wakes every 5 ms. One that has not is short of CPU instead.
constexpr std::uint64_t kFutileWakeUps = 50;

}  // namespace

void keep_python_hook(ScratchFolder& folder) {
  folder.keep_file(kHookFile, kSitecustomizeSource);
  for (const auto& [name, source] : kHookParts) folder.keep_file(std::string(name), source);
}

bool has_python_hook(const ScratchFolder& folder, const ScratchFolder::Result& made) {
  const auto has = [&](std::string_view name) { return !made.error(fmt::format("{}/{}", folder.path(), name)); };
  return has(kHookFile) && std::ranges::all_of(kHookParts, [&](const auto& part) { return has(part.first); });
}

PythonAnswer parse_python_answer(std::string_view text) {
  PythonAnswer answer;
  bool stack_is_whole = false;
  for (const auto& line : split(text, '\n')) {
    // faulthandler lists the main thread last, unless it breaks off after a hundred.
    if (line.starts_with("Thread ") || line.starts_with("Current thread ") || line == "...") answer.stack.clear();
    if (auto frame = parse_frame(line)) {
      if (stack_is_whole) answer = {};  // A later answer follows a late one.
      stack_is_whole = false;
      answer.prompting |= frame->file.starts_with(kHookCode) && frame->function == "input";
      if (!frame->file.starts_with(kHookCode)) answer.stack.push_back(std::move(*frame));
      continue;
    }
    auto fields = split(line, '\t');
    fields.resize(4);
    const auto& key = fields[0];
    if (key == "moving") answer.moving = fields[1] == "1";
    if (key == "raised") answer.raised = fields[1] == "1";
    if (key == "in_group") answer.in_group = true;
    if (key == "collectives") answer.collectives = fields[1];
    if (key == "joining") answer.joining.try_emplace(fields[1], fields[2]);
    if (key == "recorder") answer.recorder[fields[1]] = fields[2];
    if (key == "position") answer.positions[fields[1]] = parse_integer<std::int64_t>(fields[2]).value_or(0);
    if (key == "unfinished") answer.unfinished = fields[1];
    if (key == "lock_file") answer.lock_file = fields[1];
    if (key == "handling") answer.handling = fields[1];
    if (key == "handling_frame")
      answer.handling_stack.push_back({fields[1], parse_integer<int>(fields[2]).value_or(0), fields[3]});
    if (key == "sampled")
      answer.profile.push_back({{}, parse_integer<int>(fields[1]).value_or(0) / 1e6, fields[2] == "1"});
    if (key == "sampled_frame" && !answer.profile.empty() && !fields[1].starts_with(kHookCode))
      answer.profile.back().stack.push_back({fields[1], parse_integer<int>(fields[2]).value_or(0), fields[3]});
    if (key == "stack_done") stack_is_whole = true;
  }
  return answer;
}

bool PythonProbe::is_hook_file(const ProcessInfo& process, std::string_view link) {
  // A forked child has its parent's file, but no thread to answer.
  return link.ends_with(fmt::format("/{}-{} (deleted)", kName, process.pid));
}

PythonProbe::PythonProbe(ProcessInfo process, std::string hook_file, Depth depth)
    : process_(std::move(process)), hook_file_(std::move(hook_file)), late_answer_(read_file(hook_file_)) {
  for (auto& thread : threads_of(process_)) {
    if (thread.name == kName) thread_ = std::move(thread);
  }
  signal_hook(depth == Depth::full ? kLookDeeply : depth == Depth::profile ? kProfile : kLook);
}

bool PythonProbe::signal_hook(int signal) const {
  return thread_ && is_hook_file(process_, read_link(hook_file_)) && ::truncate(hook_file_.c_str(), 0) == 0 &&
         ::syscall(SYS_tgkill, process_.pid, thread_->pid, signal) == 0;
}

std::optional<PythonAnswer> PythonProbe::await() {
  auto text = read_file(hook_file_);
  for (; thread_ && !text.ends_with("\ndone\n") && Clock::now() < asked_at_ + kAnswerTimeout;
       text = read_file(hook_file_)) {
    std::this_thread::sleep_for(kPollInterval);
  }
  if (!contains(text, "stack_done\n")) {
    // Python takes faulthandler's signals back as it shuts down.
    const auto now = reread(process_);
    if (now && !now->catches(kDumpWithoutGil)) return PythonAnswer{.exiting = true};
    text = dump_without_gil();
  }
  // Native calls that each keep the GIL for long make every answer late.
  if (text.empty() && contains(late_answer_, "stack_done\n")) text = late_answer_;
  if (text.empty()) return std::nullopt;
  [[maybe_unused]] const int ignored = ::truncate(hook_file_.c_str(), 0);  // Whatever comes now is late.
  return parse_python_answer(text);
}

std::string PythonProbe::dump_without_gil() const {
  const auto now = thread_ ? reread(*thread_) : std::nullopt;
  // The hook has no handler for kLook, so a program that has one has put its own on every signal.
  if (!now || now->catches(kLook) || now->sleeps < thread_->sleeps + kFutileWakeUps || !signal_hook(kDumpWithoutGil))
    return {};
  // The dump has no end mark, but is written in one go.
  std::string text;
  for (const auto deadline = Clock::now() + kDumpTimeout; Clock::now() < deadline;) {
    std::this_thread::sleep_for(kPollInterval);
    const auto earlier = std::move(text);
    text = read_file(hook_file_);
    if (text.ends_with('\n') && text == earlier) break;
  }
  return text;
}

}  // namespace ddp::launcher
