#include "apps/ddplaunch/flags/commands.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/text.hpp"

namespace ddp::cli {
namespace {

constexpr std::string_view kGroup = "Flags";

Flag own_switch(std::string_view name, std::string_view help, char letter = 0) {
  return {.group = kGroup, .name = name, .help = help, .origin = Flag::Origin::ddplaunch, .letter = letter};
}

Flag own_flag(std::string_view name, std::string_view value, std::string_view help) {
  return {.group = kGroup, .name = name, .value = value, .help = help, .origin = Flag::Origin::ddplaunch};
}

Flag shared(std::string_view name) {
  Flag flag = *find_flag(name);
  flag.group = kGroup;
  return flag;
}

Command launcher() {
  return {.operand = "PROGRAM [ARGS]",
          .summary = "Starts one worker per GPU, gives each its rank, and supervises them.",
          .notes = {"Flags end at PROGRAM. Every flag takes its default from `PET_<NAME>`, such as "
                    "`PET_NPROC_PER_NODE`. In ARGS, `${rank}`, `${local_rank}`, `${world_size}`, `${master_addr}` and "
                    "`${master_port}` are replaced for each worker. For a program that has a command's name, write "
                    "`./status`."},
          .flags = {flags().begin(), flags().end()},
          .examples = {"ddplaunch --nproc-per-node 4 ./train",
                       "ddplaunch --nproc-per-node gpu --max-restarts 3 train.py --epochs 10",
                       "ddplaunch --nnodes 2 --rdzv-endpoint node01:29400 train.py", "srun ddplaunch train.py"}};
}

Command status() {
  return {
      .name = "status",
      .operand = "[JOB | FOLDER...]",
      .summary = "Shows your jobs that run on this node, or past runs from their log folders.",
      .notes = {"JOB is a job's id or its start, or a launcher's pid. FOLDER is a run's log folder, or a --log-dir, "
                "which stands for its latest run. Several folders give a table with a row for each."},
      .flags = {
          own_switch("watch", "Refresh every 2 s.", 'w'), own_switch("json", "Print a line of JSON for each job."),
          own_switch("stacks", "Also show every rank's stack."),
          own_flag("profile", "DURATION", "Sample every rank for that long, and show where the time goes."),
          own_flag("speedscope", "FILE", "With --profile, also write the samples as a file that speedscope opens."),
          own_switch("all", "List every run in FOLDER, and not only the latest."),
          own_flag("html", "FILE", "Write the run to FILE as a page with charts."), shared("secret-file"),
          shared("help")}};
}

Command restart() {
  return {
      .name = "restart",
      .operand = "[JOB]",
      .summary = "Starts the workers of your job again, with the code as it is now.",
      .notes = {"Run it on any of the job's nodes. JOB is a job's id or its start, or a launcher's pid. The job may be "
                "held by --hold, or running, in which case its workers get SIGTERM first. It spends no restart.",
                "If you have a program called restart, `ddplaunch restart` runs that program. `ddplaunch --restart` "
                "always means this command."},
      .flags = {shared("secret-file"), shared("help")}};
}

Command doctor() {
  return {.name = "doctor",
          .summary = "Checks this node, or a job's nodes, for what makes distributed jobs fail.",
          .notes = {"It also takes a job's flags. With the job's --nnodes and --rdzv-endpoint on every node, or under "
                    "srun, the nodes also check that they reach each other and have the same versions.",
                    "The exit status is 1 if there is a problem, and 0 if there are only warnings."},
          .flags = {own_switch("collectives",
                               "Also time an all-reduce on each back end of PyTorch and of the C++ library."),
                    shared("help")},
          .takes_launcher_flags = true};
}

Command serve() {
  return {.name = "serve",
          .operand = "[[ADDR:]PORT]",
          .summary = "Coordinates the jobs that name this machine in --rdzv-endpoint.",
          .notes = {"It listens on every address unless ADDR names one. The default port is 29400."},
          .flags = {own_switch("store", "Also be a plain c10d store, open to anybody."), shared("max-store-memory"),
                    shared("secret-file"), shared("help")}};
}

Command shim() {
  return {.name = "shim",
          .operand = "-- COMMAND [ARGS]",
          .summary = "Runs a tool that calls torchrun, with ddplaunch in torchrun's place.",
          .notes = {"It catches `torchrun`, `python -m torch.distributed.run` and calls from within Python, such as "
                    "that of `accelerate launch`, and changes nothing that is installed. Give ddplaunch's own flags as "
                    "variables, such as `PET_HANG_TIMEOUT=600`. The exit status is COMMAND's.",
                    "If you have a program called shim, `ddplaunch shim` runs that program. `ddplaunch --shim` always "
                    "means this command."},
          .flags = {shared("help")}};
}

}  // namespace

std::string Command::title() const { return fmt::format("ddplaunch{}{}", name.empty() ? "" : " ", name); }

std::string Command::usage() const {
  return fmt::format("{} [FLAGS]{}{}", title(), operand.empty() ? "" : " ", operand);
}

std::vector<std::span<const Flag>> Command::groups() const {
  std::vector<std::span<const Flag>> found;
  for (auto first = flags.begin(); first != flags.end();) {
    const auto last = std::find_if(first, flags.end(), [&](const Flag& flag) { return flag.group != first->group; });
    found.emplace_back(first, last);
    first = last;
  }
  return found;
}

std::span<const Command> commands() {
  static const std::vector<Command> all = {launcher(), status(), restart(), doctor(), serve(), shim()};
  return all;
}

const Command& command_named(std::string_view name) {
  const auto found = std::ranges::find(commands(), name, &Command::name);
  if (found == commands().end()) throw std::logic_error(fmt::format("there is no command {}", name));
  return *found;
}

}  // namespace ddp::cli
