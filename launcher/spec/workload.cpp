#include "launcher/spec/job_spec.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "base/thread.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kUserLookupTimeout = 1s;

/// The name and not the number, which may differ between machines. It blocks on the directory service.
std::string user_name() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer;
  if (::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found) != 0) return {};
  return found != nullptr ? entry.pw_name : std::to_string(::geteuid());
}

bool is_interpreter(std::string_view name) {
  return name.starts_with("python") || name == "sh" || name == "bash" || name == "dash" || name == "zsh";
}

}  // namespace

protocol::Workload describe_workload(const JobSpec& spec) {
  const Program& program = spec.program;
  protocol::Workload workload{.user = run_within(kUserLookupTimeout, user_name).value_or(""),
                              .program = std::string(base_name(program.name)),
                              .arguments = stable_hash(join(program.arguments, std::string(1, '\0'))),
                              .names_job = spec.endpoint.job != kDefaultJobId};
  const auto script = std::ranges::find_if(program.arguments, [](const auto& word) { return !word.starts_with('-'); });
  if (is_interpreter(workload.program) && script != program.arguments.end()) {
    // A file may be in another folder on each node.
    workload.script = stable_hash(contains(*script, " ") ? *script : base_name(*script));
  }
  return workload;
}

}  // namespace ddp::launcher
