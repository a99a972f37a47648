// The input is read as each thing that a worker writes: lines of reports and of timers, an error file, stderr, and
// the hook's answer.

#include "base/text.hpp"
#include "launcher/diagnosis/collective_timeout.hpp"
#include "launcher/diagnosis/hook_note.hpp"
#include "launcher/diagnosis/stderr_tail.hpp"
#include "launcher/events/json_files.hpp"
#include "launcher/metrics/lines.hpp"
#include "launcher/monitor/python_probe.hpp"
#include "launcher/pace/profile.hpp"
#include "target.hpp"

namespace ddp::fuzz {
namespace {

using namespace launcher;

constexpr int kRanks = 3;

std::optional<Report> parse_unless_bad(std::string_view line) {
  try {
    return parse_report(line);
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

void check_reports(const std::vector<std::string>& lines) {
  MetricsMerger merger(kRanks);
  int unmerged = 0;
  for (const auto& line : lines) {
    auto report = parse_unless_bad(line);
    if (!report) continue;
    report->rank = unmerged++ % kRanks;
    merger.add(*report, TimePoint());
  }
  for (const auto& row : merger.take_due(kNever)) {
    const auto line = metrics_line(row, 0, {});
    expect(line.find('\n') == line.size() - 1, "a row of metrics is one line");
    unmerged -= row.ranks;
  }
  expect(unmerged == 0, "every report is in one row");
}

void check_excerpt(const std::string& text) {
  expect(std::ranges::count(text, '\n') < 25 && text.size() < 11'000, "an excerpt is short");
  expect(text.find_first_of("\x1b\r") == std::string::npos, "an excerpt cannot steer a terminal");
  blames_peer(text);
  if (const auto timeout = parse_timeout(text)) expect(!contains(timeout->call, "\n"), "a call's name is one line");
}

void check_stderr(std::string_view input) {
  StderrTail whole;
  StderrTail halves;
  whole.append(input, TimePoint());
  halves.append(input.substr(0, input.size() / 2), TimePoint());
  halves.append(input.substr(input.size() / 2), TimePoint());
  const auto text = whole.excerpt();
  check_excerpt(text);
  if (whole.size() == input.size()) expect(halves.excerpt() == text, "last words do not depend on the split");
  expect(!contains(last_line(input), "\n"), "the last line is one line");
}

void check_answer(std::string_view input) {
  JobView job{.nodes = {{.ranks = {{}}}}};
  attach_samples({{.stacks = parse_python_answer(input).profile}}, job.nodes.front());
  Profile profile;
  profile.add(job);
  for (const auto& line : profile.shares(&Profile::Rank::lines))
    expect(line.second.at(0) > 0 && line.second.at(0) <= 1, "a line has a share of the time");
}

}  // namespace

void worker_reports(std::string_view input) {
  const auto lines = split(input, '\n');
  check_reports(lines);
  PythonEnd end;
  for (const auto& line : lines) {
    parse_timer_request(line);
    if (const auto note = parse_hook_note(line)) end.add(*note);
  }
  check_excerpt(excerpt(end.traceback));
  crash_stack(input);
  date_error_file(input, {});
  if (const auto error = parse_error_file(input)) check_excerpt(excerpt(*error));
  check_stderr(input);
  check_answer(input);
}

}  // namespace ddp::fuzz
