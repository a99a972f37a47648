#include "apps/ddplaunch/flags/job_options.hpp"

#include "launcher/scheduler/slurm.hpp"

namespace ddp::cli {
namespace {

using namespace launcher;

/// In quotes, which the wildcards need, the shell leaves a ~ alone.
CheckpointPattern read_pattern(const Setting& setting, const Environment& environment) try {
  if (contains(setting.text, "$"))
    setting.reject("has a $, which is not expanded. Put the pattern in double quotes, so that the shell expands it.");
  if (setting.text.ends_with('\r')) setting.reject("ends in a carriage return");
  const auto text = setting.unquoted().text;
  const auto home = text.starts_with("~/") ? environment.non_empty("HOME") : std::nullopt;
  return CheckpointPattern::parse(home ? *home + text.substr(1) : text);
} catch (const std::invalid_argument& error) {
  setting.reject("{}", error.what());
}

std::vector<std::string> read_resume_arguments(const Setting& setting) try {
  auto words = split_words(setting.text);
  const bool has_macro = contains(setting.text, kCheckpointMacro);
  if (!has_macro && (setting.text.ends_with(' ') || setting.text.ends_with('=')))
    setting.reject("lacks its last value, as if the shell had expanded {}. Put it in single quotes.", kCheckpointMacro);
  if (!has_macro && contains(to_lower(setting.text), "$checkpoint"))
    setting.reject("needs braces: write {}", kCheckpointMacro);
  if (!has_macro && contains(setting.text, "${"))
    setting.reject("has a macro other than {}, which is the only one that is replaced there", kCheckpointMacro);
  return words;
} catch (const std::invalid_argument& error) {
  setting.reject("{}", error.what());
}

}  // namespace

void read_checkpoints(const Options& options, const Environment& environment, JobSpec& spec) {
  const auto pattern = options.get("checkpoints");
  const auto resume_with = options.get("resume-with");
  const auto at_time_limit = options.get("at-time-limit");
  if (!pattern) {
    if (const auto& lone = resume_with ? resume_with : at_time_limit)
      throw LaunchError("{} needs --checkpoints, as in --checkpoints 'out/step-*.pt'", lone->source);
    return;
  }
  CheckpointSpec checkpoints{.pattern = read_pattern(*pattern, environment)};
  if (resume_with) checkpoints.resume_with = read_resume_arguments(*resume_with);
  if (at_time_limit) {
    using enum CheckpointSpec::AtTimeLimit;
    const auto job = own_slurm_job(environment);
    if (!job) throw LaunchError("{} works only inside a SLURM job, and SLURM_JOB_ID is not set", at_time_limit->source);
    checkpoints.at_time_limit = at_time_limit->text == "stop" ? stop : requeue;
    checkpoints.slurm_job = *job;
  }
  if (!spec.python_stacks) {
    spec.notices.push_back(Notice::warning(
        "with --python-stacks off, torch.save is not made atomic, and signals do not wait for the end of a step"));
  }
  spec.checkpoints = std::move(checkpoints);
}

}  // namespace ddp::cli
