#include "views.hpp"

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "launcher/diagnosis/collective_timeout.hpp"
#include "launcher/diagnosis/hang_report.hpp"
#include "launcher/metrics/metrics_merger.hpp"
#include "launcher/monitor/peer_messages.hpp"
#include "launcher/status/status_text.hpp"
#include "rendezvous/protocol/codec.hpp"

using namespace ddp;
using namespace ddp::launcher;
using namespace std::chrono_literals;
using Catch::Contains;

TEST_CASE("a hang report groups ranks, with the odd one out first") {
  auto job = test::job_of(8);
  job.nodes[0].ranks[2].place = "train.py:88 in save_model";
  job.nodes[0].ranks[2].waiting_in.clear();
  const auto report = explain_hang(job, {.after = 120s});
  CHECK(report.headline == "No progress for 120 s.");
  CHECK(report.places ==
        std::vector<std::string>{"rank 2 (node0, pid 4411)   train.py:88 in save_model",
                                 "ranks 0-1, 3-7             train.py:91 in main, waiting in barrier"});
  CHECK(most_suspect_rank(job)->rank == 2);
  CHECK(report.findings.at(0).likely);
}

TEST_CASE("the rank that is behind in a process group is the suspect") {
  auto job = test::job_of(4);
  auto& ranks = job.nodes[0].ranks;
  for (auto& rank : ranks) rank.positions["default_pg"] = 9;
  std::string evidence;
  SECTION("if it is stuck in an earlier call") {
    ranks[2].positions["default_pg"] = 7;
    evidence = "rank 2 has not finished a collective of default_pg";
  }
  SECTION("if no flight recorder shows that the others wait") {
    for (auto& rank : ranks) rank.waiting_in.clear();
    ranks[2].positions["default_pg"] = 8;
    evidence = "it has started fewer collectives";
  }
  SECTION("if it only seems to wait, in backward") {
    ranks[2].waiting_in = "backward";
    ranks[2].positions["default_pg"] = 8;
    evidence = "it is in no collective";
  }
  SECTION("and not a rank that is idle outside that group") {
    ranks[0].positions.clear();
    ranks[0].waiting_in = ranks[2].waiting_in = "";
    ranks[2].positions["default_pg"] = 8;
    evidence = "it is in no collective";
  }
  cross_reference(job);
  const auto finding = explain_hang(job, {}).findings.at(0);
  CHECK(most_suspect_rank(job)->rank == 2);
  CHECK(finding.cause == "the job waits for rank 2");
  CHECK_THAT(finding.evidence, Contains(evidence));
}

TEST_CASE("a timeout in a subgroup is blamed on a member") {
  auto job = test::job_of(4);
  auto& ranks = job.nodes[0].ranks;
  for (auto& rank : ranks) rank.waiting_in.clear();
  ranks[2].positions["group 3"] = 2;
  const auto cause_after = [&](const std::string& prefix) {
    const auto error = prefix + std::string(kWatchdogTimeout) + ": (SeqNum=2, OpType=ALLREDUCE, Timeout(ms)=5)";
    return explain_timeout(parse_timeout(error).value(), 1, job).cause;
  };
  CHECK(cause_after("[PG ID 1 PG GUID 3(undefined) Rank 0] ") == "rank 2 never arrived at ALLREDUCE #2");
  CHECK(cause_after("[Rank 0] ") == "one or more of ranks 0, 2-3 never arrived at ALLREDUCE #2");
  const auto library_cause = [&](const std::string& error) {
    return explain_timeout(parse_timeout(error).value(), 1, job).cause;
  };
  CHECK(
      library_cause("  what():  barrier at a.cpp:9 on rank 1: timed out after 4 s waiting for rank 3 (h, pid 7); if") ==
      "rank 3 never arrived at barrier");
  CHECK(library_cause("recv at a.cpp:9 on rank 1 in group 2 (split at a.cpp:3): timed out after 250 ms waiting for "
                      "rank 0 (world rank 2, h, pid 7);") ==
        "rank 2 never arrived at recv of group 2 (split at a.cpp:3)");
  CHECK_THAT(library_cause(
                 "recv at a.cpp:9 on rank 1 in group 2 (split at a.cpp:3): timed out after 4 s waiting for its peers"),
             Contains("did not finish"));
  CHECK_FALSE(parse_timeout("download: timed out after 4 s waiting for the server"));
}

TEST_CASE("a thousand ranks in a thousand places fit a screen") {
  auto job = test::job_of(1000);
  for (auto& node : job.nodes) {
    for (auto& rank : node.ranks) {
      rank.place = fmt::format("train.py:{}", rank.rank);
      rank.step = rank.rank % 50 == 7 ? 100 : 5000;
      rank.rate = 12.5;
      rank.gpu = "GPU-12345678-1234";
      rank.gpu_percent = 99;
      rank.gpu_memory = std::uint64_t{71} << 30;
      rank.cpu_percent = 1234;
      rank.silent_for = 3;
      rank.last_output = std::string(200, 'x');
    }
  }
  job.nodes[100].ranks[0].state = RankState::stopped;
  cross_reference(job);
  const auto report = explain_hang(job, {});
  CHECK(report.places.size() == 9);
  CHECK_THAT(report.places[0], Contains("rank 800 ") && Contains("stopped"));

  const auto text = status_text(job, 80);
  CHECK_THAT(text, Contains("1000 ranks on 125 nodes") && Contains("stopped: rank 800") && Contains("\n800 ") &&
                       Contains("\n57* ") && Contains("slower than most: 20 ranks (7, 57,"));
  const auto lines = split(text, '\n');
  CHECK(lines.size() <= 24);
  for (const auto& line : lines) CHECK(line.size() <= 80);
}

TEST_CASE("a note of any size and any bytes arrives through messages of limited size") {
  NodeView node{.ranks = std::vector<RankView>(2000, {.last_output = "\"é\\\xff"})};
  std::optional<PeerMessage> arrived;
  PeerChannel receiver({});
  PeerChannel([&](const protocol::Message& message) {
    auto frame = protocol::encode_frame(message);
    arrived = receiver.receive(std::get<protocol::Post>(protocol::take_frame(frame).value()));
  }).send(PeerChannel::To::all, PollReply{7, node});
  CHECK(std::get<PollReply>(arrived.value()).node.ranks.at(1999).last_output == "\"é\\\uFFFD");
}

TEST_CASE("the merger learns which ranks report, and waits only for those") {
  MetricsMerger merger(8);
  const TimePoint start;
  merger.add({0, 1, {{"loss", 1}}}, start);
  merger.add({4, 1, {{"loss", 3}}}, start + 100ms);
  CHECK(merger.take_due(start + 900ms).empty());
  CHECK(merger.take_due(start + 1s).at(0).metrics.at("loss").sum == 4);

  merger.add({0, 2, {{"loss", 1}}}, start + 2s);
  CHECK(merger.take_due(start + 4s).empty());
  SECTION("a row leaves as soon as they are in it") {
    merger.add({4, 2, {{"loss", 1}}}, start + 4s);
    CHECK(merger.take_due(start + 4s).at(0).ranks == 2);
  }
  SECTION("or without them") { CHECK(merger.take_due(start + 7s).at(0).ranks == 1); }
}
