// Errors and groups.

#include <cstdio>
#include <cstdlib>

#include "base/text.hpp"
#include "collectives/c/binding.hpp"
#include "collectives/group/state.hpp"
#include "ddp/nccl.h"
#include "ddp/nccl.hpp"

namespace ddp::detail {
namespace {

static_assert(DDP_FLOAT8_E5M2 == static_cast<int>(DataType::float8_e5m2) &&
              DDP_AVERAGE == static_cast<int>(Op::average));

thread_local std::string last_error;

ddp_status keep(ddp_status status, const std::exception& error) {
  last_error = error.what();
  return status;
}

std::chrono::milliseconds timeout_of(double seconds) {
  constexpr double kForever = 1e9;
  const std::chrono::duration<double> bounded(seconds > 0 ? std::min(seconds, kForever) : 0);
  return std::chrono::ceil<std::chrono::milliseconds>(bounded);
}

Group join(const ddp_options& given) {
  Options options;
  if (given.timeout_seconds != 0) options.timeout = timeout_of(given.timeout_seconds);
  if (given.check_calls != 0) options.check_calls = true;
  if (given.no_nccl != 0) options.device_backend = Backend::none;
  return given.host == nullptr ? init(options) : init({given.host, given.port, given.rank, given.size}, options);
}

/// The place is checked before anything is sent.
void make_group(ddp_group** place, const auto& make) {
  ddp_group*& result = required(place, "the place for the group");
  result = nullptr;
  result = new ddp_group{make()};
}

}  // namespace

ddp_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const UsageError& error) {
    return keep(DDP_ERROR_USAGE, error);
  } catch (const UnavailableError& error) {
    return keep(DDP_ERROR_UNAVAILABLE, error);
  } catch (const CheckpointError& error) {
    return keep(DDP_ERROR_CHECKPOINT, error);
  } catch (const PeerLostError& error) {
    return keep(DDP_ERROR_PEER_LOST, error);
  } catch (const TimeoutError& error) {
    return keep(DDP_ERROR_TIMEOUT, error);
  } catch (const MismatchError& error) {
    return keep(DDP_ERROR_MISMATCH, error);
  } catch (const CommunicationError& error) {
    return keep(DDP_ERROR_COMMUNICATION, error);
  } catch (const std::exception& error) {
    return keep(DDP_ERROR_OTHER, error);
  }
}

void refuse_null(const char* name) { throw UsageError(fmt::format("ddp: {} is NULL", name)); }

}  // namespace ddp::detail

using namespace ddp::detail;

const char* ddp_last_error() { return last_error.c_str(); }

void ddp_check(ddp_status status) {
  if (status == DDP_OK) return;
  std::fprintf(stderr, "%s\n", ddp_last_error());
  std::exit(1);
}

ddp_status ddp_init_at(DDP_PLACE, const ddp_options* options, ddp_group** world) {
  return guarded(file, line,
                 [&] { make_group(world, [&] { return join(options != nullptr ? *options : ddp_options{}); }); });
}

ddp_status ddp_split_at(DDP_PLACE, ddp_group* group, int color, int key, ddp_group** part) {
  return guarded(file, line, [&] { make_group(part, [&] { return group_of(group).split(color, key); }); });
}

ddp_status ddp_split_by_node_at(DDP_PLACE, ddp_group* group, ddp_group** part) {
  return guarded(file, line, [&] { make_group(part, [&] { return group_of(group).split_by_node(); }); });
}

void ddp_group_free(ddp_group* group) { delete group; }

int ddp_rank(const ddp_group* group) { return group->group.rank(); }
int ddp_size(const ddp_group* group) { return group->group.size(); }
int ddp_local_rank(const ddp_group* group) { return group->group.local_rank(); }
int ddp_local_size(const ddp_group* group) { return group->group.local_size(); }
int ddp_device(const ddp_group* group) { return group->group.device().value_or(-1); }

const char* ddp_why_no_nccl(const ddp_group* group) {
  const auto& problem = GroupState::of(group->group).choice(ddp::Memory::device).problem;
  return problem.empty() ? nullptr : problem.c_str();
}

ddp_status ddp_set_timeout(ddp_group* group, double seconds) {
  return guarded([&] { group_of(group).set_timeout(timeout_of(seconds)); });
}

ddp_status ddp_make_nccl_comm_at(DDP_PLACE, ddp_group* group, ncclComm** comm) {
  return guarded(file, line, [&] {
    ncclComm*& result = required(comm, "the place for the communicator");
    result = ddp::make_nccl_comm(group_of(group));
  });
}
