// Runs each fuzz target on its seeds, which include the inputs that once failed.

#include <catch2/catch.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/metrics/lines.hpp"
#include "target.hpp"

using namespace ddp;

namespace {

std::string unescaped(std::string_view line) {
  std::string bytes;
  for (auto escape = line.find('\\'); escape != std::string_view::npos; escape = line.find('\\')) {
    // scripts/fuzz reads the seeds with printf, which would give other escapes a meaning.
    REQUIRE(line.substr(escape).starts_with("\\x"));
    bytes += line.substr(0, escape);
    bytes += static_cast<char>(parse_integer<std::uint8_t>(line.substr(escape + 2, 2), 16).value());
    line.remove_prefix(escape + 4);
  }
  return bytes.append(line);
}

void replay(std::string_view name, void (*target)(std::string_view)) {
  const auto lines = split(read_file(fmt::format("{}/{}.txt", DDP_FUZZ_SEEDS, name)), '\n');
  REQUIRE_FALSE(lines.empty());
  for (const auto& line : lines) {
    if (line.starts_with('#')) continue;
    CAPTURE(name, line);
    CHECK_NOTHROW(target(unescaped(line)));
  }
}

}  // namespace

TEST_CASE("the fuzz targets pass on their seeds") {
  replay("agent_messages", fuzz::agent_messages);
  replay("checkpoint", fuzz::checkpoint);
  replay("elf", fuzz::elf);
  replay("host_list", fuzz::host_list);
  replay("log_folder", fuzz::log_folder);
  replay("saved_files", fuzz::saved_files);
  replay("store_requests", fuzz::store_requests);
  replay("worker_reports", fuzz::worker_reports);
}

// Its seeds cannot show this here, since GCC's UBSan does not check conversions from floating point.
TEST_CASE("a timer whose pid or signal is no int is ignored") {
  const auto parse = [](std::string_view pid, std::string_view signal) {
    return launcher::parse_timer_request(fmt::format("{}{}{}{}}}", R"({"scope_id": "s", "expiration_time": 1, "pid": )",
                                                     pid, R"(, "signal": )", signal));
  };
  CHECK(parse("2147483647", "-1").value().pid == 2147483647);
  const std::string bad = GENERATE("1e300", "-1e10", "9.5", "4294967305", "18446744073709551615", "true");
  CHECK_FALSE(parse(bad, "9"));
  CHECK_FALSE(parse("9", bad));
}
