#pragma once

// All that the launcher has to tell. The console's text and events.jsonl both come from these.

#include <variant>

#include "launcher/diagnosis/hang_report.hpp"
#include "launcher/pace/ledger.hpp"
#include "launcher/spec/job_spec.hpp"
#include "rendezvous/protocol/messages.hpp"

namespace ddp::launcher {

struct JobStarted {
  std::string job;
  std::string host;
  int pid = 0;
  std::vector<std::string> command;
};

struct AttemptStarted {
  protocol::Assignment assignment;
  int workers = 0;
  std::string binding;
  bool ranks_are_news = true;  ///< It is the first here, or the membership has changed.
};

struct WorkerStarted {
  int attempt = 0;
  int rank = 0;
  int local_rank = 0;
  int pid = 0;
  std::string gpu;
};

struct WorkerExited {
  int attempt = 0;
  int rank = 0;
  int pid = 0;
  ExitStatus status;
};

struct SignalReceived {
  enum class Effect { stop, kill, forward };
  int signal = 0;
  Effect effect = Effect::stop;
};

struct HangFound {
  int attempt = 0;
  HangReport report;
  bool is_echo = false;  ///< Another node says it on the same console.
};

struct HangOver {
  int attempt = 0;
  bool is_echo = false;
};

/// What costs much of the job's time, and may be as intended.
struct PacePattern {
  Finding finding;
};

/// A file whose writer died, or whose torch.save raised.
struct CutOffFile {
  std::string path;
  std::string host;
  int rank = 0;
  int attempt = 0;
};

/// The job has a new complete checkpoint, or has found one to start from.
struct CheckpointFound {
  enum class Use { saved, offered, resumed };

  std::string path;
  std::uint64_t bytes = 0;
  Duration age{};
  Use use = Use::saved;
};

struct JobEnded {
  protocol::Verdict verdict;
  Duration lasted{};
  std::string log_folder;                                ///< Empty unless it is kept.
  bool was_spare = false;                                ///< It started no worker.
  std::optional<protocol::WorkerFailure> first_failure;  ///< Of those that caused a restart.
  std::string sender;                                    ///< Of the signal that stopped this node.
  Ledger::Totals ledger{};
  std::vector<CutOffFile> cut_off;  ///< Since the last attempt that trained began.
  std::string checkpoint;           ///< The newest complete one, under --checkpoints.
};

/// The job has failed for good, but --hold keeps its nodes for that long.
struct JobHeld {
  JobEnded report;
  Duration hold{};
  int attempt = 0;
};

/// A Finding on its own is about something that has not failed.
using Event =
    std::variant<JobStarted, AttemptStarted, WorkerStarted, WorkerExited, SignalReceived, protocol::AttemptOver,
                 protocol::Notice, Finding, HangFound, HangOver, PacePattern, CheckpointFound, JobHeld, JobEnded>;

struct ConsoleText {
  Verbosity level;
  std::string text;  ///< Without a final newline, and without control characters that could drive a terminal.
};

/// An event in words. That of a failed job is the report.
ConsoleText console_text(const Event& event);

}  // namespace ddp::launcher
