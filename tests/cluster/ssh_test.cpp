// The pure parts of --hosts: lists of hosts, frames and the JobController, on a simulated clock.

#include <catch2/catch.hpp>
#include <csignal>

#include "base/text.hpp"
#include "launcher/ssh/hosts.hpp"
#include "launcher/ssh/job_controller.hpp"

using namespace ddp;
using namespace ddp::launcher;
using namespace ddp::launcher::ssh;
using namespace std::chrono_literals;
using namespace std::string_literals;
using Type = Frame::Type;

namespace {

std::string shown(const std::vector<Host>& hosts) {
  std::vector<std::string> words;
  words.reserve(hosts.size());
  for (const auto& host : hosts)
    words.push_back(host.destination + (host.slots ? fmt::format("*{}", *host.slots) : ""));
  return join(words, " ");
}

struct ThreeHosts {
  ThreeHosts() {
    for (std::size_t host = 0; host < 3; ++host) controller.greeted(host, "1", now);
    controller.receive(0, {Type::offer, {"4000", "10.0.0.1", "10.1.0.1"}}, now);
    controller.receive(1, {Type::reached, {"10.0.0.1"}}, now);
  }

  void start() {
    controller.receive(2, {Type::reached, {"10.0.0.1"}}, now);
    controller.take_actions();
  }

  void end(std::size_t host, int status, const std::string& text, bool is_cause = false) {
    controller.receive(
        host, {Type::end, {std::to_string(status), encode(FinalMessage{.text = text, .is_cause = is_cause})}}, now);
  }

  /// "STATUS TEXT", if it finishes within that time.
  std::string result(Duration time = {}) {
    for (const auto until = now + time; controller.next_deadline() <= until;)
      controller.advance(now = controller.next_deadline());
    for (const auto& action : controller.take_actions()) {
      if (const auto* ending = std::get_if<Ending>(&action))
        return fmt::format("{} {}", ending->status, ending->final_message.text);
    }
    return {};
  }

  TimePoint now;
  JobController controller{{.request = {.hosts = {"a", "b", "c"}, .workers = {0, 0, 0}},
                            .version = "1",
                            .login_timeout = 600s,
                            .ping_interval = 2s,
                            .silence_limit = 60s},
                           now};
};

}  // namespace

TEST_CASE("hostfiles are read as people have them") {
  const auto [text, expected] = GENERATE(table<std::string, std::string>({
      {"a\nb:4\nc slots=2\nd 3\ne max_slots=5", "a b*4 c*2 d*3 e*5"},
      {"\xEF\xBB\xBF# rack 1\r\n\r\n  a\tSlots = 2  max-slots=8 # old\r\nb#\rc\r\n", "a*2 b c"},
      {"a\na\nb\n", "a*2 b*1"},
      {"a:2\nb\na slots=3", "a*5 b"},
      {"fd00::1\n[fd00::2]:4\nme@fe80::3%eth0 slots=2\nme@[::4]", "fd00::1 fd00::2*4 me@fe80::3%eth0*2 me@::4"},
      {"ssh://me@a:2222 slots=22\nssh://[::1]:22\nssh://b", "ssh://me@a:2222*22 ssh://[::1]:22 b"},
      {"me@corp.example@n[08-10]:2\n10.0.0.1",
       "me@corp.example@n08*2 me@corp.example@n09*2 me@corp.example@n10*2 10.0.0.1"},
  }));
  CHECK(shown(parse_hostfile(text, "hosts")) == expected);
}

TEST_CASE("a bad line of a hostfile is named") {
  const auto [line, why] = GENERATE(table<std::string, std::string>({
      {"-oProxyCommand=x", "starts with '-'"},
      {"me@-x", "starts with '-'"},
      {"ssh://-x@a", "starts with '-'"},
      {"a;reboot", "host's name"},
      {"$(id)@a", "user name"},
      {"a,4", "host's name"},
      {"n[1-", "host's name"},
      {"4 a", "host's name"},
      {":4", "host's name"},
      {"a\xC2\xA0slots=4", "not ASCII"},
      {"a:0", "from 1 to 4096"},
      {"a:", "from 1 to 4096"},
      {"a slots=2.5", "from 1 to 4096"},
      {"a:22", "ssh://HOST:22"},
      {"a:2222", "ssh://HOST:2222"},
      {"a port=2222", "ssh://HOST:PORT"},
      {"ssh://a:70000", "no valid port"},
      {"a:2 slots=2", "twice"},
      {"a slots=4 max_slots=2", "max_slots"},
      {"a b", "more than a host"},
      {"first slots=4096", "more than 4096"},
  }));
  CHECK_THROWS_WITH(parse_hostfile("first\r\n\r\n" + line, "hosts"),
                    Catch::StartsWith("hosts, line 3: ") && Catch::Contains(why));
}

TEST_CASE("a hostfile without hosts, or in UTF-16, is refused") {
  CHECK_THROWS_WITH(parse_hostfile("# none\n", "hosts"), Catch::Contains("names no host"));
  CHECK_THROWS_WITH(parse_hostfile("\xFF\xFEn\0\n\0"s, "hosts"), Catch::Contains("UTF-16"));
}

TEST_CASE("commas part a list of hosts, except in a range") {
  CHECK(shown(parse_host_list("n[1,3]:2, [::1]:3,b slots=4,", "--hosts")) == "n1*2 n3*2 ::1*3 b*4");
  CHECK_THROWS_WITH(parse_host_list("a,n[1,2", "--hosts"), Catch::StartsWith("--hosts: 'n[1,2'"));
}

TEST_CASE("a request survives the wire, in pieces of any size") {
  const Request request{.hosts = {"a", "b"},
                        .workers = {0, 4},
                        .index = 1,
                        .address = "::1",
                        .port = 65535,
                        .secret = "s",
                        .folder = "/\xff",
                        .variables = {{"EMPTY", ""}},
                        .flags = {{"role", "3:a"}},
                        .program = {"", "\n"},
                        .err_is_terminal = true,
                        .gets_input = true,
                        .time_to_stop = 45s};
  const auto wire = encode(start_frame(request));
  for (std::size_t size = 0; size < wire.size(); ++size) {
    auto part = std::string_view(wire).substr(0, size);
    REQUIRE((!take_frame(part) && part.size() == size));
  }
  std::string_view whole = wire;
  CHECK(read_request(*take_frame(whole)) == request);
  for (std::string_view garbage : {"Welcome", "O99999999:", "O3:9:x"}) CHECK_THROWS(take_frame(garbage));
  CHECK_THROWS(read_request({Type::start, {"1:a"}}));
}

TEST_CASE_METHOD(ThreeHosts, "the first host listens everywhere if the others reach it at different addresses") {
  const std::string last = GENERATE("10.0.0.1", "10.1.0.1");
  controller.receive(2, {Type::reached, {last}}, now);
  std::vector<std::string> addresses;
  for (const auto& action : controller.take_actions()) {
    if (const auto* send = std::get_if<JobController::Send>(&action);
        send != nullptr && send->frame.type == Type::start)
      addresses.push_back(read_request(send->frame).address);
  }
  CHECK(addresses == std::vector<std::string>{last == "10.0.0.1" ? last : "127.0.0.1", "10.0.0.1", last});
}

TEST_CASE_METHOD(ThreeHosts, "the host nearest to the cause speaks for the job, though it ends last") {
  start();
  end(0, 1, "b left");
  end(2, 143, "stopped");
  CHECK(result().empty());
  end(1, 7, "rank 1 failed", true);
  CHECK(result() == "7 rank 1 failed");
}

TEST_CASE_METHOD(ThreeHosts, "a connection that drops after a worker's failure does not hide it") {
  start();
  end(1, 7, "rank 1 failed", true);
  CHECK(result(62s) == "7 rank 1 failed");
}

TEST_CASE_METHOD(ThreeHosts, "a host that finishes early does not end the job") {
  start();
  end(1, 0, "done here");
  CHECK(controller.take_actions().size() == 1);
  end(0, 0, "done");
  end(2, 0, "done too");
  CHECK(result() == "0 done");
}

TEST_CASE_METHOD(ThreeHosts, "a second Ctrl-C gives up on silent hosts, and a second SIGTERM does not") {
  start();
  controller.stop(SIGINT, now);
  controller.stop(SIGTERM, now);
  CHECK(result(20s).empty());
  controller.stop(SIGINT, now);
  CHECK(result(8s) == "130 stopped by SIGINT");
}

TEST_CASE_METHOD(ThreeHosts, "a silent host is given up only some time after the job has ended on another") {
  start();
  CHECK(result(1h).empty());
  end(0, 0, "done");
  CHECK(result(9min).empty());
  CHECK_THAT(result(2min), Catch::StartsWith("1 job failed: lost the connection to b"));
}

TEST_CASE("a long report is cut at the ends of its lines, and never inside a character") {
  std::string wide;
  for (int index = 0; index < 300; ++index) wide += "\xC3\xA9";
  for (const int lines : {1, 12, 500}) {
    std::string report = "job failed: rank 2";
    for (int index = 0; index < lines; ++index) report += "\n    " + wide;
    const auto text =
        abridge(fmt::format("{}\n    ValueError: {}\n  Cause: this.", report, wide), kTerminationLogLimit);
    CHECK(text.size() <= kTerminationLogLimit);
    CHECK_THAT(text, Catch::StartsWith("job failed: rank 2\n") && Catch::Contains("ValueError: \xC3\xA9") &&
                         Catch::EndsWith("\n  Cause: this.\n") && !Catch::Contains("\xC3."));
    CHECK(contains(text, "...") == (lines > 1));
  }
}
