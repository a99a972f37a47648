#include "launcher/diagnosis/hang_report.hpp"

#include <algorithm>
#include <set>

#include "launcher/diagnosis/sizes.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kMostPlaces = 8;
constexpr std::size_t kMostRecordedGroups = 3;
constexpr std::size_t kMostFindings = 2;
constexpr const char* kLookForConditions =
    "look for a collective under a condition on the rank or the data, or for uneven numbers of batches";

Ranks running_ranks(const JobView& job) {
  return select(job, [](const RankView& rank) { return rank.state != RankState::exited; });
}

/// Those that are out of action come first, then those that others wait for, and then the few before the many.
std::vector<RankGroup> group_by_place(const JobView& job) {
  const bool anyone_waits = !select(job, waits).empty();
  const auto awaited = most_awaited(job, running_ranks(job));
  const std::set<const RankView*> is_awaited(awaited.begin(), awaited.end());
  const auto order = [&](const RankView* rank) {
    if (rank->halted() || rank->state == RankState::debugger) return 0;
    if (!rank->handling.empty() && !contains(rank->handling, "gloo") && !rank->working) return 1;
    if (rank->state == RankState::exited) return anyone_waits ? 1 : 5;
    if (is_awaited.contains(rank)) return 2;
    return waits(*rank) ? 4 : 3;
  };
  auto groups = group_ranks(job.ranks(), whereabouts);
  for (auto& group : groups) std::ranges::stable_sort(group.ranks, {}, order);
  std::ranges::stable_sort(groups, {}, [&](const RankGroup& group) { return order(group.ranks.front()); });
  return groups;
}

std::vector<std::string> place_lines(const JobView& job) {
  auto groups = group_by_place(job);
  Ranks rest;
  for (; groups.size() > kMostPlaces; groups.pop_back())
    rest.insert(rest.end(), groups.back().ranks.begin(), groups.back().ranks.end());
  if (!rest.empty()) groups.push_back({"elsewhere", rest});

  std::size_t width = 0;
  for (const auto& group : groups) width = std::max(width, label(group.ranks).size());
  std::vector<std::string> lines;
  lines.reserve(groups.size() + 1);
  for (const auto& [text, ranks] : groups) lines.push_back(fmt::format("{:{}}{}", label(ranks), width + 3, text));
  if (const auto missing = job.missing_nodes(); !missing.empty())
    lines.push_back(fmt::format("no answer from the launcher of node {}", name_ranks(missing)));
  return lines;
}

std::vector<std::string> detail_lines(const JobView& job) {
  std::map<std::string, Ranks> members;
  for (const auto* rank : job.ranks()) {
    for (const auto& entry : rank->recorder) members[entry.first].push_back(rank);
  }
  std::vector<std::string> lines;
  for (const auto& [name, ranks] : members) {
    const auto groups = group_ranks(ranks, [&key = name](const RankView& rank) { return rank.recorder.at(key); });
    const bool at_rest = groups.size() == 1 && groups.front().text.starts_with("after");
    if (at_rest || lines.size() == kMostRecordedGroups) continue;
    std::vector<std::string> parts;
    for (const auto& group : groups) {
      if (parts.size() < kMostPlaces / 2) parts.push_back(fmt::format("{} {}", name_ranks(group.ranks), group.text));
    }
    lines.push_back(fmt::format("Flight recorder, {}: {}", name, join(parts, "; ")));
  }
  for (const auto& node : job.nodes) {
    for (const auto& line : node.nccl_ras) lines.push_back("NCCL RAS: " + line);
  }
  return lines;
}

/// Where every rank waits, a rank that is behind is either stuck in an earlier call of the same process group, or makes
/// another call.
Finding explain_waiting_behind(const JobView& job, const Ranks& behind) {
  const RankView& first = *behind.front();
  const auto groups = find_behind(job);
  const auto& group = groups.at(first.rank);
  if (first.positions.at(group) % 2 != 0) {
    return {"awaited", fmt::format("the job waits for {}", name_ranks(behind)),
            fmt::format("rank {} has not finished a collective of {} that other ranks have", first.rank, group),
            fmt::format("check the GPU and the network of {}", identify(first)), true};
  }
  const auto describe = [&](const RankView& rank) {
    return fmt::format("rank {} waits in {}, and has not made a call that other ranks of {} have", rank.rank,
                       rank.waiting_in, groups.at(rank.rank));
  };
  // Ranks that wait for each other are behind in different groups, and either may be at fault.
  const auto other = std::ranges::find_if(behind, [&](const RankView* rank) { return groups.at(rank->rank) != group; });
  return {"different_calls", "the ranks make different collective calls",
          other == behind.end() ? describe(first) : fmt::format("{}; {}", describe(first), describe(**other)),
          kLookForConditions, true};
}

/// No rank is known to wait for another.
Finding explain_quiet(const JobView& job) {
  if (const auto busy = select(job, &RankView::working); !busy.empty()) {
    return {"quiet", fmt::format("a long computation, or an endless loop, at {}", busy.front()->place),
            fmt::format("{} keeps a CPU busy, outside any collective", label({busy.front()})),
            "if this is normal, raise --hang-warning or print progress; --hang-timeout leaves it alone", true};
  }
  const RankView* first = most_suspect_rank(job);
  const bool has_child = first != nullptr && first->blocker == Blocker::child;
  return {"idle",
          has_child ? fmt::format("rank {} waits for {}", first->rank, first->blocked_on)
                    : "a wait for something outside the job, such as a server or a file, or a deadlock",
          "no rank computes, and none is known to wait for another",
          fmt::format("see what {} waits for, and give that wait a timeout",
                      has_child || first == nullptr ? "it" : first->place),
          true};
}

Finding explain_awaited(const Ranks& awaited, const Ranks& waiting) {
  const RankView& first = *awaited.front();
  const bool one = awaited.size() == 1;
  auto evidence = waiting.empty()
                      ? fmt::format("{} started fewer collectives than the others", one ? "it has" : "they have")
                      : fmt::format("{} in no collective, while {} cannot leave {}", one ? "it is" : "they are",
                                    name_ranks(waiting), waiting.front()->waiting_in);
  if (first.silent_for && !waiting.empty() && *first.silent_for < waiting.front()->still_for)
    evidence += fmt::format("; rank {} has printed meanwhile, last \"{}\"", first.rank, first.last_output);
  if (std::ranges::all_of(awaited, &RankView::working)) {
    return {"awaited_busy",
            fmt::format("the job waits for {}, still computing at {}", name_ranks(awaited), first.place), evidence,
            "if that is evaluation or preprocessing, nothing is wrong, but it must end within the group's timeout",
            true};
  }
  return {"awaited", fmt::format("the job waits for {}", name_ranks(awaited)), evidence,
          first.blocker == Blocker::child
              ? fmt::format("see why {} does not answer", first.blocked_on)
              : fmt::format("see whether {} is only slow, or skips a collective",
                            first.place.starts_with("after ") ? "the code " + first.place : first.place),
          true};
}

/// What the pattern of places suggests.
Finding guess_from_places(const JobView& job) {
  if (const auto ranks = in_state(job, RankState::blocked); !ranks.empty()) {
    return {"uninterruptible", fmt::format("{} is stuck in a file system or a driver", label(ranks)),
            "its process is in state D", fmt::format("see `dmesg` and the network mounts on {}", ranks.front()->host),
            true};
  }
  const auto waiting = select(job, waits);
  if (waiting.empty() && find_behind(job).empty()) {
    return explain_quiet(job);
  }
  if (const auto awaited = most_awaited(job, running_ranks(job)); !awaited.empty())
    return waits(*awaited.front()) ? explain_waiting_behind(job, awaited) : explain_awaited(awaited, waiting);
  if (auto finding = find_different_sizes(job)) return std::move(*finding);
  const auto calls = group_ranks(waiting, [](const RankView& rank) {
    const auto recorded = rank.recorder.find("default_pg");
    return fmt::format("{}{}", rank.waiting_in, recorded == rank.recorder.end() ? "" : recorded->second);
  });
  if (calls.size() > 1) {
    return {"different_calls", "the ranks make different collective calls", "they all wait, but not in the same call",
            kLookForConditions, true};
  }
  return {"all_waiting", "the network or a GPU is stuck, or the calls differ in their peers or groups",
          fmt::format("every rank waits in {}", waiting.front()->waiting_in),
          "run `ddplaunch doctor --collectives` on the same nodes", true};
}

std::string headline(const JobView& job, const HangKind& hang) {
  const auto ending = hang.fatal ? "; stopping the workers (--hang-timeout)." : ".";
  const auto subject = [](const Ranks& ranks) {
    return fmt::format("{}{}", name_ranks(ranks), ranks.size() == 1 ? " has" : " have");
  };
  switch (hang.kind) {
    case HangKind::Kind::absent:
      return fmt::format("{} waited for others for about {}{}", subject(select(job, waits)),
                         format_duration(hang.after), ending);
    case HangKind::Kind::halted:
      return fmt::format("{} been stopped or failing to exit for {}{}", subject(select(job, &RankView::halted)),
                         format_duration(hang.after), ending);
    case HangKind::Kind::waited: {
      const auto waiting = waiting_for(job, hang.after);
      return fmt::format("{} waited in {} for {}.", subject(waiting),
                         waiting.empty() ? "a collective" : waiting.front()->waiting_in, format_duration(hang.after));
    }
    case HangKind::Kind::stepless:
      return fmt::format("No step for {}; stopping the workers (--step-timeout).", format_duration(hang.after));
    case HangKind::Kind::quiet: break;
  }
  return fmt::format("No progress for {}{}", format_duration(hang.after), ending);
}

}  // namespace

HangReport explain_hang(const JobView& job, const HangKind& hang) {
  HangReport report{headline(job, hang), place_lines(job), detail_lines(job), find_obstacles(job), hang.fatal};
  report.lasted = to_seconds(hang.after);
  for (auto& finding : find_absentees(job, {})) report.findings.push_back(std::move(finding));
  // An error that a rank has got past, or may yet, need not be the reason.
  const auto is_aside = [](const Finding& finding) {
    return finding.rule == "earlier_error" || finding.rule == "error_in_progress";
  };
  if (std::ranges::all_of(report.findings, is_aside) && job.missing_nodes().empty()) {
    report.findings.push_back(guess_from_places(job));
    if (auto finding = find_own_workers(job)) report.findings.push_back(std::move(*finding));
  }
  if (report.findings.size() > kMostFindings) report.findings.resize(kMostFindings);
  return report;
}

const RankView* most_suspect_rank(const JobView& job) {
  const auto groups = group_by_place(job);
  return groups.empty() ? nullptr : groups.front().ranks.front();
}

std::string stacks_text(const JobView& job) {
  const auto with_stack = [](const RankView& rank) {
    auto text = whereabouts(rank) + '\n';
    for (const auto& frame : rank.stack) text += fmt::format("    {}\n", frame);
    return text;
  };
  std::string text;
  for (const auto& group : group_ranks(job.ranks(), with_stack))
    text += fmt::format("{}: {}", label(group.ranks), group.text);
  for (const auto& line : detail_lines(job)) text += line + '\n';
  return printable(text);
}

}  // namespace ddp::launcher
