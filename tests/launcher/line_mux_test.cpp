#include "launcher/output/line_mux.hpp"

#include <catch2/catch.hpp>
#include <random>

#include "base/text.hpp"

using namespace std::chrono_literals;
using ddp::launcher::LineMux;

namespace {

struct TwoRanks {
  explicit TwoRanks(bool terminal = false) : mux(terminal) {}

  std::string feed(LineMux::SourceId source, std::string_view bytes) {
    mux.feed(source, bytes, now);
    return mux.take_output();
  }

  std::string after(ddp::Duration wait) {
    for (const auto end = now + wait; now < end; mux.advance(now)) now = std::min(end, mux.next_deadline());
    return mux.take_output();
  }

  ddp::TimePoint now;
  LineMux mux;
  LineMux::SourceId a = mux.open("A|");
  LineMux::SourceId b = mux.open("B|");
};

}  // namespace

TEST_CASE_METHOD(TwoRanks, "a line written in quick pieces comes out whole, and holds nobody up") {
  CHECK(feed(a, "one\n\ntw") == "A|one\nA|\n");
  CHECK(feed(b, "dos\r\n") == "B|dos\r\n");
  CHECK(feed(a, "o\n") == "A|two\n");
  CHECK(mux.next_deadline() == ddp::kNever);
}

TEST_CASE_METHOD(TwoRanks, "a prompt shows soon, and others wait for the end of its line") {
  feed(a, "name? ");
  CHECK(after(50ms) == "A|name? ");
  CHECK(feed(b, "news\n").empty());
  CHECK(feed(a, "x") == "x");
  CHECK(feed(a, "\n") == "\nB|news\n");
}

TEST_CASE_METHOD(TwoRanks, "a line that stays open is broken rather than mixed, and gets no second newline") {
  feed(a, "loading");
  after(50ms);
  feed(b, "news\n");
  CHECK(after(1s).empty());
  CHECK(after(1s) == "\nB|news\n");
  CHECK(feed(a, "\nnext\n") == "A|next\n");
}

TEST_CASE("progress bars yield at once, and on a terminal share their line") {
  const bool terminal = GENERATE(false, true);
  TwoRanks ranks(terminal);
  ranks.feed(ranks.a, "\r1%");
  CHECK(ranks.after(50ms) == "\rA|1%");
  CHECK(ranks.feed(ranks.a, "\r2%") == "\rA|2%");
  ranks.feed(ranks.b, "\r5%");
  CHECK(ranks.after(50ms) == (terminal ? "\r\x1b[K\rB|5%" : "\n\rB|5%"));
  CHECK(ranks.feed(ranks.a, "done\n") == "\nA|done\n");
}

TEST_CASE_METHOD(TwoRanks, "a source that closes in mid-line loses nothing, and the launcher starts on a new line") {
  feed(a, "cut");
  mux.close(a, now);
  CHECK(mux.take_output() == "A|cut");
  CHECK(feed(b, "next\nhalf") == "\nB|next\n");
  after(50ms);
  mux.interject("report\n");
  CHECK(mux.take_output() == "\nreport\n");
}

TEST_CASE("random pieces of random lines come out as each source's own lines, in order") {
  std::mt19937 random(GENERATE(range(0U, 30U)));
  TwoRanks ranks;
  std::map<std::string, std::string> written;
  std::string output;
  for (int step = 0; step < 300; ++step) {
    const bool first = random() % 2 == 0;
    std::string piece(random() % 50 == 0 ? 70'000 : random() % 8, static_cast<char>('a' + step % 26));
    if (random() % 2 == 0 || step >= 290) piece.insert(random() % (piece.size() + 1), "\n");
    written[first ? "A|" : "B|"] += piece;
    output += ranks.feed(first ? ranks.a : ranks.b, piece);
    output += ranks.after(std::chrono::milliseconds(random() % 40));
  }
  output += ranks.feed(ranks.a, "\n");
  output += ranks.feed(ranks.b, "\n");
  std::map<std::string, std::string> read;
  output.pop_back();
  for (const auto& line : ddp::split(output, '\n')) read[line.substr(0, 2)] += line.substr(2) + '\n';
  for (auto& entry : written) entry.second += '\n';
  CHECK((read == written));
}

TEST_CASE("a prompt's line is over once the terminal has echoed Enter") {
  const ddp::TimePoint start;
  LineMux mux(true);
  const auto asker = mux.open("[0] ");
  const auto other = mux.open("[1] ");
  mux.feed(asker, "Go on? ", start);
  mux.advance(start + 100ms);
  mux.feed(other, "waits\n", start + 100ms);
  mux.note_echoed_newline(other, start + 100ms);
  CHECK(mux.take_output() == "[0] Go on? ");
  mux.note_echoed_newline(asker, start + 100ms);
  CHECK(mux.take_output() == "[1] waits\n");
}
