#pragma once

// Why a group broke, and how the ranks' accounts of it add up to one cause. No I/O.

#include <atomic>
#include <mutex>

#include "collectives/core/rank_table.hpp"
#include "collectives/core/request.hpp"
#include "collectives/core/wire.hpp"

namespace ddp::detail {

/// Back ends throw this. It reads the same on every rank; throw_public() adds the call that met it.
struct Failure {
  enum class Type : std::uint8_t { lost, timeout, mismatch, own };

  Type type = Type::own;
  std::vector<int> ranks;
  std::string cause;

  static Failure lost(const RankTable& rank_table, int rank, std::string_view how);
  /// `awaited` is empty if this rank cannot tell whom it waits for.
  static Failure timeout(const RankTable& rank_table, std::vector<int> awaited, Duration allowed);
  static Failure mismatch(const RankTable& rank_table, int rank, const CallRecord& call, int other_rank,
                          const CallRecord& other_call);
  /// The two ends of a piece expect different sizes. `call` is this rank's.
  static Failure uneven(const RankTable& rank_table, const CallRecord& call, int sender, std::uint64_t sent_bytes,
                        std::uint64_t expected_bytes);
  static Failure own(std::string cause) { return {Type::own, {}, std::move(cause)}; }

  /// To the others, a rank that failed for a reason of its own is a lost peer.
  Failure as_seen_by_peers(const RankTable& rank_table) const;

  void write(Writer& writer) const;
  static Failure read(Reader& reader);
};

/// "all_reduce at train.cpp:91 on rank 0: ". In a subgroup, it names that too.
std::string error_prefix(const Request& request, const RankTable& rank_table);

/// Throws the CommunicationError of the failure's type.
[[noreturn]] void throw_public(const Failure& failure, const Request& request, const RankTable& rank_table);

/// A group's first failure, shared by its threads.
class Health {
 public:
  /// Returns the first failure, which need not be this one.
  Failure fail(Failure failure);
  bool failed() const { return failed_.load(std::memory_order_acquire); }

  void check() const {
    if (failed()) throw Failure(failure_);
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> failed_{false};
  Failure failure_;
};

/// One rank's account of a failure, as it saw it.
struct FailureNote {
  int rank = 0;
  CallRecord call;
  Duration timeout{};
  Failure failure;
};

struct RootCause {
  Failure failure;
  /// If not, notes that have yet to come could change it.
  bool settled = false;
};

/// Finds the first cause. A rank posts its note before it hangs up, so the loss of a rank that has posted is
/// only a consequence. A chain of timeouts leads to the ranks that are silent. `notes` are in order of
/// posting and include this rank's.
RootCause find_root_cause(const std::vector<FailureNote>& notes, const RankTable& rank_table);

}  // namespace ddp::detail
