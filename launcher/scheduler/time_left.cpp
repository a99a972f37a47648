#include "launcher/scheduler/slurm.hpp"

#include "base/text.hpp"
#include "launcher/process/subprocess.hpp"

namespace ddp::launcher {

constexpr Duration kSqueueTimeout = 4s;

std::optional<Duration> parse_time_left(std::string_view text) {
  text = trim(text);
  const auto dash = text.find('-');
  const auto days = dash == std::string::npos ? 0 : parse_integer<std::uint16_t>(text.substr(0, dash));
  const auto fields = split(text.substr(dash + 1), ':');
  if (!days || fields.size() < 2 || fields.size() > 3) return std::nullopt;
  std::int64_t seconds = 0;
  for (const auto& field : fields) {
    const auto number = parse_integer<std::uint8_t>(field);
    if (!number) return std::nullopt;
    seconds = 60 * seconds + *number;
  }
  return std::chrono::days(*days) + std::chrono::seconds(seconds);
}

std::optional<TimePoint> slurm_time_limit(const std::string& job_id, const Environment& environment) {
  const auto asked_at = Clock::now();
  if (const auto squeue = find_on_path("squeue", environment)) {
    // The user's SQUEUE_ variables could filter the job out.
    auto variables = environment.variables();
    std::erase_if(variables, [](const auto& variable) { return variable.first.starts_with("SQUEUE_"); });
    Subprocess child({*squeue, "--noheader", "--jobs", job_id, "--format", "%L"}, Environment(variables));
    // In short waits, since the loop's thread may take the SIGCHLD.
    Subprocess::Result answer;
    while (!answer.status && Clock::now() < asked_at + kSqueueTimeout) answer = child.await(Clock::now() + 10ms);
    if (trim(answer.out) == "UNLIMITED") return kNever;
    if (const auto left = parse_time_left(answer.out)) return asked_at + *left;
  }
  const auto end = parse_integer<std::uint32_t>(environment.get("SLURM_JOB_END_TIME").value_or(""));
  if (!end) return std::nullopt;
  return Clock::now() + (std::chrono::seconds(*end) - std::chrono::system_clock::now().time_since_epoch());
}

}  // namespace ddp::launcher
