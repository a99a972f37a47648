#include "apps/ddplaunch/flags/job_options.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "launcher/scheduler/slurm.hpp"

namespace ddp::cli {
namespace {

using namespace launcher;

constexpr int kLastLocalRank = protocol::kMaxWorkersPerNode - 1;

/// A flag, or else the variable that torchrun reads in its place.
std::optional<Setting> flag_or_variable(const Options& options, std::string_view flag, const Environment& environment,
                                        const char* variable) {
  if (auto setting = options.get(flag)) return setting;
  const auto value = environment.non_empty(variable);
  return value ? std::optional(Setting{*value, variable}) : std::nullopt;
}

Program read_program(const Options& options, const Environment& environment) {
  const bool module = options.is_on("module");
  if (module && (options.is_on("no-python") || options.is_on("run-path"))) {
    throw LaunchError("-m runs a Python module, so it cannot be combined with --no-python or --run-path");
  }
  auto mode = module ? ProgramMode::python_module : ProgramMode::detect;
  if (options.is_on("no-python")) mode = ProgramMode::no_python;
  if (options.is_on("run-path")) mode = ProgramMode::python_script;
  auto program = find_program(options.program(), mode, environment);
  if (options.is_on("inject-local-rank") && !options.is_on("use-env")) {
    program.arguments.insert(program.arguments.begin(), "--local-rank=${local_rank}");
  }
  return program;
}

bool is_module_name(const std::string& text) {
  const auto fits = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_' || letter >= 0x80; };
  return std::ranges::all_of(split(text, '.'), [&](const std::string& word) {
    return !word.empty() && std::isdigit(static_cast<unsigned char>(word.front())) == 0 &&
           std::ranges::all_of(word, fits);
  });
}

void read_preload(const Setting& setting, JobSpec& spec) {
  for (const auto& item : setting.items()) {
    if (item.text.empty() || !is_module_name(item.text) || item.text.ends_with(".py"))
      item.reject("is not a module's name; write auto, or names as `import` takes them, as in torch,torch._dynamo");
    spec.preload.push_back(item.text);
  }
  if (spec.program.is_python_file) return;
  spec.preload.clear();
  note_no_effect(
      spec, setting,
      fmt::format("{} is {}, and only a .py file or -m can be forked", spec.program.name, spec.program.kind));
}

WorkerCount read_worker_count(const Setting& setting) {
  using Rule = WorkerCount::Rule;
  if (setting.text == "gpu") return {Rule::per_gpu};
  if (setting.text == "cpu") return {Rule::per_cpu};
  if (setting.text == "auto") return {Rule::per_gpu_else_cpu};
  if (setting.text == "xpu") setting.reject("cannot be counted, since ddplaunch finds NVIDIA GPUs only; give a number");
  if (!parse_integer<long long>(trim(setting.text))) setting.reject("is not a number, gpu, cpu or auto");
  return {Rule::fixed, setting.integer(1, protocol::kMaxWorkersPerNode)};
}

GpuSpec read_gpus(const Options& options) {
  using gpu::BindMode;
  using gpu::NumaMode;
  GpuSpec gpus{.virtual_local_rank = options.is_on("virtual-local-rank")};
  if (const auto list = options.get("gpus")) gpus.list = list->text;
  if (const auto mode = options.get("gpu-bind"); mode && mode->text != "auto") {
    gpus.mode = mode->text == "single" ? BindMode::single : mode->text == "all" ? BindMode::all : BindMode::none;
    if (gpus.mode == BindMode::none && gpus.list)
      mode->reject("leaves CUDA_VISIBLE_DEVICES alone, so --gpus could have no effect");
    if (gpus.mode != BindMode::single && gpus.virtual_local_rank)
      mode->reject("contradicts --virtual-local-rank, which shows each worker one GPU");
  }
  if (const auto numa = options.get("numa-binding")) {
    gpus.numa = numa->text == "node"        ? NumaMode::node
                : numa->text == "socket"    ? NumaMode::socket
                : numa->text == "exclusive" ? NumaMode::exclusive
                                            : NumaMode::core_complex;
  }
  return gpus;
}

int read_stop_signal(const Setting& setting) {
  const int signal = setting.signal();
  for (const int unfit : {SIGKILL, SIGSTOP, SIGCHLD, SIGCONT, SIGSEGV, SIGBUS, SIGILL, SIGFPE}) {
    if (signal == unfit) setting.reject("cannot be used to stop a job");
  }
  return signal;
}

void read_failure_handling(const Options& options, const Environment& environment, JobSpec& spec) {
  if (const auto restarts = options.get("max-restarts")) spec.rules.max_restarts = restarts->integer(0);
  if (const auto delay = options.get("max-restart-delay")) spec.rules.max_restart_delay = delay->duration();
  if (const auto hold = options.get("hold")) spec.rules.hold = hold->duration();
  if (const auto timeout =
          flag_or_variable(options, "shutdown-timeout", environment, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT")) {
    spec.shutdown_timeout = timeout->duration();
  }
  if (const auto timeout =
          flag_or_variable(options, "exit-barrier-timeout", environment, "TORCH_ELASTIC_EXIT_BARRIER_TIMEOUT")) {
    spec.exit_barrier_timeout = timeout->duration();
  }
  if (const auto wait = options.get("wait-for-children")) spec.wait_for_children = wait->duration();
  for (const auto& item : options.get("no-restart-on").value_or(Setting{}).items()) {
    const bool named = std::isalpha(static_cast<unsigned char>(item.text.front())) != 0;
    for (const int status : named ? std::vector{128 + item.signal()} : item.range(1, 255))
      spec.final_statuses.insert(status);
  }

  const auto signals = options.get("signals-to-handle").value_or(Setting{"SIGTERM,SIGINT,SIGHUP,SIGQUIT"});
  spec.stop_signals_text = signals.text;
  for (const auto& item : signals.items()) spec.stop_signals.insert(read_stop_signal(item));

  if (const auto requeue = options.get("requeue-on")) {
    const int signal = read_stop_signal(*requeue);
    const auto job = own_slurm_job(environment);
    if (!job) throw LaunchError("{} works only inside a SLURM job, and SLURM_JOB_ID is not set", requeue->source);
    spec.requeue = {signal, *job};
    spec.stop_signals.insert(signal);
  }
}

void read_watching(const Options& options, const Environment& environment, JobSpec& spec) {
  for (const auto& [flag, limit] : {std::pair{"hang-warning", &spec.hang.warning},
                                    {"hang-timeout", &spec.hang.timeout},
                                    {"step-timeout", &spec.hang.step_timeout}}) {
    if (const auto setting = options.get(flag)) *limit = setting->duration();
    if (*limit == Duration::zero()) limit->reset();
  }
  spec.python_stacks = options.get("python-stacks").value_or(Setting{}).text != "off";
  if (environment.get("TORCHELASTIC_ENABLE_FILE_TIMER") == "1")
    spec.timer_file = environment.get("TORCHELASTIC_TIMER_FILE").value_or("");
  if (const auto port = flag_or_variable(options, "http-port", environment, "TORCHELASTIC_HEALTH_CHECK_PORT"))
    spec.http = port->listen_port(1);
}

StreamChoice read_streams(const Setting& setting) {
  constexpr std::string_view kForm =
      "is not 0 (none), 1 (stdout), 2 (stderr), 3 (both), or a list by local rank such as 0:1,1:3";
  const auto streams = [&](std::string_view digit) {
    const auto value = parse_integer<unsigned>(trim(digit));
    if (!value || *value > 3) setting.reject("{}", kForm);
    return static_cast<int>(*value);
  };
  if (setting.text.find(':') == std::string::npos) return {.for_all = streams(setting.text)};
  StreamChoice choice;
  for (const auto& item : setting.items()) {
    const auto parts = split(item.text, ':');
    if (parts.size() != 2) setting.reject("{}", kForm);
    choice.by_local_rank[item.part(parts[0]).integer(0, kLastLocalRank)] = streams(parts[1]);
  }
  return choice;
}

/// Commas part the filters, and two in a row stand for one.
std::vector<std::string> read_filters(std::string_view text) {
  std::vector<std::string> filters(1);
  while (!text.empty()) {
    const bool escaped = text.starts_with(",,");
    if (text.front() == ',' && !escaped) {
      filters.emplace_back();
    } else {
      filters.back() += text.front();
    }
    text.remove_prefix(escaped ? 2 : 1);
  }
  std::erase(filters, "");
  return filters;
}

Verbosity read_verbosity(const Options& options, const Environment& environment) {
  if (const auto handler = options.get("event-log-handler"); handler && handler->text != "null") {
    if (handler->text == "console") return Verbosity::debug;
    handler->reject("is a Python plug-in, which ddplaunch cannot load; read events.jsonl in --log-dir instead");
  }
  const auto level = to_lower(environment.get("LOGLEVEL").value_or(""));
  if (level == "debug") return Verbosity::debug;
  if (level == "warning" || level == "warn") return Verbosity::warning;
  return level == "error" || level == "critical" ? Verbosity::error : Verbosity::info;
}

void read_output(const Options& options, const Environment& environment, JobSpec& spec) {
  using Prefix = OutputSpec::Prefix;
  OutputSpec& output = spec.output;
  output.verbosity = read_verbosity(options, environment);
  if (const auto specs = options.get("logs-specs"); specs && specs->text != "default") {
    specs->reject("is a Python plug-in, which ddplaunch cannot load; use --log-dir, --redirects and --tee");
  }
  if (const auto folder = options.get("log-dir")) output.log_dir = folder->text;
  if (const auto file = options.get("termination-log")) output.termination_log = file->text;
  if (const auto redirects = options.get("redirects")) output.redirects = read_streams(*redirects);
  if (const auto tee = options.get("tee")) output.tee = read_streams(*tee);
  if (const auto ranks = options.get("local-ranks-filter")) {
    output.console_ranks.emplace();
    for (const auto& item : ranks->items()) {
      for (const int rank : item.range(0, kLastLocalRank)) output.console_ranks->insert(rank);
    }
  }
  if (const auto prefix = options.get("rank-prefix"); prefix && prefix->text != "auto") {
    output.prefix = prefix->text == "always" ? Prefix::always : Prefix::never;
  }
  if (const auto text =
          flag_or_variable(options, "log-line-prefix-template", environment, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE")) {
    output.prefix_template = text->text;
  }
  for (const auto& [stream, flag] :
       {std::pair{Stream::out, "duplicate-stdout-filters"}, {Stream::err, "duplicate-stderr-filters"}}) {
    const auto filters = options.get(flag);
    if (!filters) continue;
    output.duplicate_filters[stream] = read_filters(filters->text);
    if (output.tee.by_local_rank.empty() && !output.tee.has(0, stream)) {
      spec.notices.push_back(Notice::warning("{} has no effect without --tee for that stream", filters->source));
    }
  }
}

int read_stdin_rank(const Setting& setting) {
  if (setting.text == "all") return kStdinToAll;
  if (setting.text == "none") return kStdinToNone;
  if (!parse_integer<int>(setting.text)) setting.reject("is not a rank, all or none");
  return setting.integer(0);
}

void note_what_has_no_effect(const Options& options, JobSpec& spec) {
  if (const auto interval = options.get("monitor-interval")) {
    interval->duration();
    note_no_effect(spec, *interval, "a worker's exit is seen at once");
  }
  if (const auto method = options.get("start-method")) note_no_effect(spec, *method, "every worker is a new process");
  if (const auto names = options.get("forward-env")) note_no_effect(spec, *names, "it is for --hosts and --hostfile");
}

}  // namespace

JobSpec read_job_flags(const Options& options, const Environment& environment) {
  JobSpec spec;
  if (const auto count = options.get("nproc-per-node")) spec.workers = read_worker_count(*count);
  if (const auto role = options.get("role")) spec.role = role->text;
  if (const auto rank = options.get("stdin-rank")) spec.stdin_rank = read_stdin_rank(*rank);
  spec.shares_terminal = (!options.get("stdin-rank") || spec.stdin_rank == kStdinToAll) && ::isatty(STDIN_FILENO) == 1;
  if (const auto macros = options.get("macros"); macros && macros->text != "auto")
    spec.macros = macros->text == "all" ? MacroChoice::all : MacroChoice::torchrun;
  for (const auto& mistake : options.mistakes()) spec.notices.push_back(Notice::warning("{}", mistake));
  spec.dry_run = options.is_on("dry-run");
  spec.gpus = read_gpus(options);
  read_failure_handling(options, environment, spec);
  read_watching(options, environment, spec);
  read_checkpoints(options, environment, spec);
  read_output(options, environment, spec);
  read_rendezvous(options, environment, spec);
  note_what_has_no_effect(options, spec);
  if (options.program().empty())
    throw LaunchError("no program to run, as in `ddplaunch --nproc-per-node 4 train.py`; see --help");
  return spec;
}

JobSpec make_job_spec(const Options& options, const Environment& environment) {
  return with_likely_causes(options.mistakes(), [&] {
    auto spec = read_job_flags(options, environment);
    spec.program = read_program(options, environment);  // Last, so that bad usage is told as such.
    if (const auto modules = options.get("preload")) read_preload(*modules, spec);
    return spec;
  });
}

}  // namespace ddp::cli
