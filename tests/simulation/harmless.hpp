#pragma once

#include "tests/simulation/storm.hpp"

namespace ddp::test {

/// Runs one job whose workers all stay healthy, under stalls, freezes, suspensions and resets of up to five minutes.
///
/// If no other group could replace it, it must run once, to its end, and every node must say that it succeeded. If one
/// could, it may regroup, but not after all its ranks have finished. Throws BrokenPromise.
StormReport run_harmless_faults(std::uint64_t seed, std::function<void(const std::string&)> trace = {});

}  // namespace ddp::test
