#include <cstdio>
#include <span>

#include "base/text.hpp"
#include "tests/simulation/harmless.hpp"
#include "tests/simulation/referee.hpp"

namespace {

using namespace ddp;
using namespace ddp::test;

constexpr const char* kUsage =
    R"(Usage: simulate [harmless] seeds COUNT [FIRST]   Run that many jobs under random faults.
       simulate [harmless] replay SEED           Run one of them, and print all that happens.
       simulate scale NODES                      Count messages at a hundredth, a tenth and all of that many nodes.
With `harmless`, no fault ends a process, and the job must come to no harm.
)";

StormReport run_seed(bool harmless, std::uint64_t seed, std::function<void(const std::string&)> trace = {}) {
  return (harmless ? run_harmless_faults : run_storm)(seed, std::move(trace));
}

int run_seeds(bool harmless, std::uint64_t count, std::uint64_t first) {
  StormReport total;
  std::size_t owed = 0;
  for (auto seed = first; seed < first + count; ++seed) {
    try {
      const auto report = run_seed(harmless, seed);
      total.faults += report.faults;
      total.groups += report.groups;
      total.changes_of_coordinator += report.changes_of_coordinator;
      total.messages += report.messages;
      owed += report.owed_progress ? 1 : 0;
    } catch (const std::exception& error) {
      std::puts(fmt::format("seed {}: {}. To see how: simulate {}replay {}", seed, error.what(),
                            harmless ? "harmless " : "", seed)
                    .c_str());
      return 1;
    }
  }
  std::puts(fmt::format("{} seeds passed: {} faults, {} groups, {} changes of coordinator, {} messages; {} jobs had to "
                        "finish afterwards, and did",
                        count, total.faults, total.groups, total.changes_of_coordinator, total.messages, owed)
                .c_str());
  return 0;
}

int replay(bool harmless, std::uint64_t seed) {
  run_seed(harmless, seed, [](const std::string& line) { std::puts(line.c_str()); });
  return 0;
}

int scale(int most) {
  for (const int nodes : {most / 100, most / 10, most}) {
    const auto messages = messages_of_a_job(nodes);
    std::puts(fmt::format("{} nodes: {} messages, {:.3g} each", nodes, messages, static_cast<double>(messages) / nodes)
                  .c_str());
  }
  return 0;
}

int run(std::span<char*> arguments) {
  const bool harmless = !arguments.empty() && std::string_view(arguments[0]) == "harmless";
  arguments = arguments.subspan(harmless ? 1 : 0);
  const std::string_view command = arguments.empty() ? "" : arguments[0];
  const auto number = [&](std::size_t index) {
    return parse_integer<std::uint64_t>(index < arguments.size() ? arguments[index] : "");
  };
  if (command == "seeds" && number(1) && (arguments.size() == 2 || number(2)))
    return run_seeds(harmless, *number(1), number(2).value_or(0));
  if (command == "replay" && number(1)) return replay(harmless, *number(1));
  if (command == "scale" && number(1) >= 300 && number(1) < 29'000) return scale(static_cast<int>(*number(1)));
  std::fputs(kUsage, stderr);
  return 2;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
  }
}
