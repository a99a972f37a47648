#pragma once

// PROGRAM all-reduce|message BYTES: the same loop for ddp and for MPI. It prints the microseconds of one call, and the
// bytes that one call puts on rank 0's eth0 in the busier direction. For `message`, two ranks each start a recv and a
// send, and wait for both.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace timed_calls {

/// Received and sent.
inline std::array<double, 2> link_bytes() {
  std::ifstream table("/proc/net/dev");
  std::array<double, 9> counters{};
  for (std::string line; std::getline(table, line);) {
    if (line.find("eth0:") == std::string::npos) continue;
    std::istringstream fields(line.substr(line.find(':') + 1));
    for (double& counter : counters) fields >> counter;
  }
  return {counters.front(), counters.back()};
}

int run(auto& library, int argc, char** argv) {
  if (argc != 3) return 2;
  const bool is_message = std::string(argv[1]) == "message";
  std::vector<float> data(std::strtoul(argv[2], nullptr, 10) / sizeof(float));
  std::vector<float> received(data.size());
  double bytes_per_call = 0;
  const auto seconds_per_call = [&](int calls) {
    const auto before = link_bytes();
    library.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (int left = calls; left > 0; --left) {
      if (is_message) {
        library.swap(data, received);
      } else {
        library.all_reduce(data);
      }
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    const double mean = library.mean(seconds.count());
    const auto after = link_bytes();
    bytes_per_call = std::max(after[0] - before[0], after[1] - before[1]) / calls;
    return mean / calls;
  };
  seconds_per_call(1);  // It makes the connections.
  int calls = 2;
  double seconds = seconds_per_call(calls);
  while (seconds * calls < 0.02) seconds = seconds_per_call(calls *= 4);
  seconds = seconds_per_call(std::max(5, static_cast<int>(0.2 / seconds)));
  if (library.rank() == 0) std::printf("%g %g\n", seconds * 1e6, bytes_per_call);
  return 0;
}

}  // namespace timed_calls
