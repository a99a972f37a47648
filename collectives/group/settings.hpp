#pragma once

// Every environment variable that init() reads, and the choices that follow from the ranks' answers. No I/O.

#include "base/scheduler/step.hpp"
#include "base/time.hpp"
#include "collectives/bootstrap/session.hpp"

namespace ddp::detail {

struct Settings {
  Rendezvous rendezvous;
  Duration timeout = 10min;
  /// `none` leaves the choice to the library.
  Backend host_backend = Backend::none;
  bool check_calls = false;
  bool wants_communicator = true;
  /// The rendezvous is that of a scheduler's step, whose programs all use one port.
  bool is_task = false;
  std::optional<PortChoice> port_choice;
  /// The launcher's binding.
  std::optional<int> device;
  int local_rank = 0;
  /// The launcher's name for this node, if any.
  std::string node;
  std::string attempt;
  std::string nccl_host_id;
  bool nccl_shares_gpus = false;
};

/// `rendezvous` replaces the launcher's variables if it is given. Without either, this process joins the other
/// tasks of `step`. Throws UsageError.
Settings read_settings(const Environment& environment, const std::optional<Rendezvous>& rendezvous,
                       const Options& options, const std::optional<Step>& step = {});

/// Whether read_settings() has a use for a step.
bool may_join_step(const Environment& environment);

/// Throws UsageError unless it is positive. Caps it where deadlines could overflow.
Duration valid_timeout(std::chrono::milliseconds timeout);

struct Choice {
  Backend backend = Backend::none;
  /// The cause and the remedy, if there is no back end.
  std::string problem;
};

/// All ranks choose alike, since they have the same rank table.
Choice choose_host_backend(const RankTable& rank_table);
Choice choose_device_backend(const RankTable& rank_table);

/// Why these ranks can have no NCCL communicator, with the remedy. Empty if they can.
std::string find_nccl_problem(const RankTable& rank_table);

}  // namespace ddp::detail
