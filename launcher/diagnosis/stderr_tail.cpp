#include "launcher/diagnosis/stderr_tail.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "launcher/diagnosis/collective_timeout.hpp"

namespace ddp::launcher {
namespace {

using Lines = std::vector<std::string>;

constexpr std::string_view kTraceback = "Traceback (most recent call last)";
constexpr std::string_view kUncaughtByPyTorch = "terminate called after throwing an instance of 'c10::";
constexpr std::size_t kTailSize = std::size_t{32} * 1024;
constexpr std::size_t kMostLines = 12;
constexpr std::size_t kMostOwnFrames = 3;
constexpr std::size_t kInnermostFrames = 2;
constexpr std::size_t kMessageHead = 4;
constexpr std::size_t kMessageTail = 4;
constexpr std::size_t kMostLinesAfterException = 60;
constexpr std::size_t kLongestLine = 400;
constexpr Duration kTimeToPrintTraceback = 2s;
constexpr Duration kLongestExit = 10s;

std::string without_escapes(std::string_view line) {
  std::string plain;
  for (std::size_t index = 0; index < line.size(); ++index) {
    if (line.substr(index).starts_with("\x1b[")) {
      for (index += 2; index < line.size() && line[index] < '@';) ++index;
    } else if (line[index] == '\t' || static_cast<unsigned char>(line[index]) >= ' ') {
      plain += line[index];
    }
  }
  return plain;
}

std::string as_displayed(std::string_view raw) {
  raw = raw.substr(0, raw.find_last_not_of('\r') + 1);
  auto line = without_escapes(raw.substr(raw.rfind('\r') + 1));
  // PyTorch puts "[rank3]: " before each line of a traceback.
  if (const auto end = line.find("]:");
      line.starts_with("[rank") && end != std::string::npos && parse_integer<int>(line.substr(5, end - 5))) {
    line.erase(0, end + 3);
  }
  return line.size() > kLongestLine ? fmt::format("{}...", clip_utf8(line, kLongestLine)) : line;
}

bool is_part_of_dump(std::string_view line) {
  return line.empty() || line.starts_with("  ") || contains(line, "(most recent call first)") ||
         line.starts_with("Extension modules: ");
}

/// Where faulthandler's dump begins, or npos.
std::size_t find_crash_dump(std::string_view text) {
  constexpr std::string_view kFatal = "Fatal Python error: ";
  const auto start = text.rfind(kFatal);
  if (start == std::string_view::npos) return start;
  constexpr std::array<std::string_view, 5> kSignals = {"Segmentation", "Bus error", "Floating", "Illegal", "Aborted"};
  const auto cause = text.substr(start + kFatal.size());
  return std::ranges::any_of(kSignals, [&](auto name) { return cause.starts_with(name); }) ? start
                                                                                           : std::string_view::npos;
}

/// Without faulthandler's dumps and the C++ backtraces that PyTorch adds to its errors, which would fill the excerpt.
Lines readable_lines(std::string_view text) {
  Lines lines;
  bool in_backtrace = false;
  bool in_dump = false;
  for (const auto& raw : split(text, '\n')) {
    auto line = as_displayed(raw);
    const bool is_frame = line.starts_with("frame #") || line.starts_with("<omitting python frames>");
    in_backtrace = line.starts_with("Exception raised from ") || (in_backtrace && is_frame);
    in_dump = find_crash_dump(line) != std::string::npos || (in_dump && is_part_of_dump(line));
    // Python underlines with ^ and ~, on lines of their own.
    if (!in_backtrace && !in_dump && line.find_first_not_of(" \t^~") != std::string::npos)
      lines.push_back(std::move(line));
  }
  return lines;
}

struct Traceback {
  std::size_t heading;
  std::size_t exception;  // lines.size() if it is not written yet.
};

/// Python says so before the errors of destructors and exit handlers, which often follow the one that matters.
bool is_ignored(std::string_view line_before) { return line_before.starts_with("Exception ignored"); }

std::optional<Traceback> last_traceback(const Lines& lines) {
  auto heading = lines.size();
  while (heading > 0 && (!contains(lines[heading - 1], kTraceback) || (heading > 1 && is_ignored(lines[heading - 2]))))
    --heading;
  if (heading == 0) return std::nullopt;
  --heading;
  auto exception = heading + 1;
  while (exception < lines.size() && lines[exception].starts_with(' ')) ++exception;
  return Traceback{heading, exception};
}

std::optional<Traceback> final_traceback(const Lines& lines) {
  const auto found = last_traceback(lines);
  return found && lines.size() - found->exception <= kMostLinesAfterException ? found : std::nullopt;
}

/// Of the lines between a traceback's heading and its message: the user's last frames and the innermost ones.
Lines chosen_frames(std::span<const std::string> lines) {
  std::vector<std::size_t> starts;
  for (std::size_t index = 0; index < lines.size(); ++index) {
    if (lines[index].starts_with("  File \"")) starts.push_back(index);
  }
  Lines chosen;  // Backwards.
  std::size_t own = 0;
  std::size_t end = lines.size();
  for (std::size_t depth = 0; depth < starts.size(); ++depth) {
    const auto start = starts[starts.size() - 1 - depth];
    const bool is_own = !is_library(text_after(lines[start], "\"", "\""));
    if (depth < kInnermostFrames || (is_own && own < kMostOwnFrames)) {
      if (start + 1 < end) chosen.push_back(lines[start + 1]);
      chosen.push_back(lines[start]);
      own += is_own ? 1 : 0;
    } else if (chosen.back() != "  ...") {
      chosen.emplace_back("  ...");
    }
    end = start;
  }
  std::ranges::reverse(chosen);
  return chosen;
}

std::string join_last(const Lines& lines, std::size_t earliest) {
  const auto first = std::max(earliest, lines.size() - std::min(lines.size(), kMostLines));
  return join({lines.begin() + static_cast<std::ptrdiff_t>(first), lines.end()}, "\n");
}

/// PyTorch logs an error of its own threads several times before it aborts, and the last copy is enough.
std::string without_traceback(Lines lines) {
  auto start = lines.size();
  while (start > 0 && !contains(lines[start - 1], kUncaughtByPyTorch)) --start;
  if (start == 0) return join_last(lines, 0);
  lines.resize(std::min(lines.size(), start - 1 + kMostLines));
  return join_last(lines, start - 1);
}

}  // namespace

void StderrTail::append(std::string_view bytes, TimePoint now) {
  if (bytes.size() > kTailSize) bytes.remove_prefix(bytes.size() - kTailSize);
  if (tail_.size() > 2 * kTailSize) tail_.erase(0, tail_.size() - kTailSize);
  const auto unsearched = tail_.size() - std::min(tail_.size(), kTraceback.size() - 1);
  tail_ += bytes;
  if (traceback_at_ && now - *traceback_at_ > kTimeToPrintTraceback) traceback_at_.reset();
  const auto found = tail_.find(kTraceback, unsearched);
  if (found == std::string::npos) return;
  traceback_at_ = now;
  const auto before = std::string_view(tail_).substr(0, found);
  if (!is_ignored(last_line(before.substr(before.size() - std::min(before.size(), kLongestLine)))))
    last_traceback_at_ = now;
}

std::optional<TimePoint> StderrTail::raised_at(TimePoint now) const {
  if (!traceback_at_ || now - *traceback_at_ > kLongestExit || !ends_with_traceback()) return std::nullopt;
  return traceback_at_;
}

bool StderrTail::ends_with_traceback() const { return traceback_at_ && final_traceback(readable_lines(tail_)); }

std::string StderrTail::excerpt() const {
  return traceback_at_ ? launcher::excerpt(tail_) : without_traceback(readable_lines(tail_));
}

std::string StderrTail::last_exception() const {
  const auto lines = readable_lines(tail_);
  const auto traceback = last_traceback(lines);
  return traceback && traceback->exception < lines.size() ? lines[traceback->exception] : "";
}

bool StderrTail::ends_with_giving_up() const {
  // The watchdog logs much more between its timeout and the abort, and a process never recovers from it.
  if (contains(tail_, kWatchdogTimeout)) return true;
  const auto error = excerpt();
  return parse_timeout(error) || blames_peer(error);
}

std::string excerpt(std::string_view text) {
  auto lines = readable_lines(text);
  const auto traceback = final_traceback(lines);
  if (!traceback) return without_traceback(std::move(lines));
  // What follows may be the message's own lines, or a later error that the traceback did not cause.
  if (lines.size() > traceback->exception + kMessageHead + 1 + kMessageTail) {
    const auto gap = lines.begin() + static_cast<std::ptrdiff_t>(traceback->exception + kMessageHead);
    *gap = "...";
    lines.erase(gap + 1, lines.end() - kMessageTail);
  }
  if (lines.size() - traceback->heading <= kMostLines) return join_last(lines, traceback->heading);
  const std::span all(lines);
  auto kept = chosen_frames(all.first(traceback->exception).subspan(traceback->heading + 1));
  kept.insert(kept.begin(), lines[traceback->heading]);
  std::ranges::copy(all.subspan(traceback->exception), std::back_inserter(kept));
  return join(kept, "\n");
}

std::string last_lines(std::string_view text) { return join_last(readable_lines(text), 0); }

std::optional<std::vector<Frame>> crash_stack(std::string_view text) {
  const auto start = find_crash_dump(text);
  if (start == std::string_view::npos) return std::nullopt;
  std::vector<Frame> stack;
  bool is_its_thread = false;
  for (const auto& line : split(text.substr(start), '\n')) {
    if (contains(line, "(most recent call first)")) is_its_thread = !line.starts_with("Thread ");
    if (auto frame = is_its_thread ? parse_frame(line) : std::nullopt) stack.push_back(std::move(*frame));
  }
  return stack;
}

std::string last_line(std::string_view text) {
  const auto lines = readable_lines(text);
  return lines.empty() ? "" : std::string(trim(lines.back()));
}

bool blames_peer(std::string_view excerpt) {
  const auto text = to_lower(excerpt);
  const auto has_any = [&](std::initializer_list<std::string_view> signs) {
    return std::ranges::any_of(signs, [&](std::string_view sign) { return contains(text, sign); });
  };
  // A download can be reset by its peer too.
  return has_any({"remote process exited", "ncclremoteerror", "lost peer"}) ||
         (has_any({"connection reset by peer", "connection closed by peer"}) && has_any({"gloo", "nccl", "c10d"}));
}

}  // namespace ddp::launcher
