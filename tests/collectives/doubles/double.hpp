#pragma once

// Stand-ins for libcudart and libnccl, which the unchanged programs load through LD_LIBRARY_PATH. They keep the
// documented behaviour that our code must cope with, and end the process when it breaks a documented rule.
// They show nothing about real GPUs.
//
//   DOUBLE_GPUS=N                   GPUs in the machine (default 8); CUDA_VISIBLE_DEVICES chooses among them
//   DOUBLE_NCCL_VERSION=CODE        what ncclGetVersion says
//   DOUBLE_NCCL_SEES_DEAD_PEERS=1   a dead peer gives an asynchronous error; otherwise the kernel just hangs
//   DOUBLE_NCCL_FAILS_AT=N          the Nth operation gives an asynchronous error; 0 is the start-up
//   DOUBLE_NCCL_STALLS_AT=N         the call that queues the Nth operation blocks until the abort
//   DOUBLE_NCCL_COUNTS_CALLS=1      at a communicator's end, report how many calls the main thread made
//   DOUBLE_NCCL_CORRUPTS=1          the last element of each collective's result is wrong
//   DOUBLE_TRACE=1                  report contexts and the ends of communicators on stderr

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

extern "C" int doubles_live_graphs();

namespace doubles {

inline int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : otherwise;
}

inline void trace(const std::string& event) {
  if (setting("DOUBLE_TRACE", 0) != 0) std::fprintf(stderr, "double: %s\n", event.c_str());
}

inline void rule(bool kept, const char* text) {
  if (kept) return;
  std::fprintf(stderr, "double: rule broken: %s\n", text);
  ::_exit(70);
}

}  // namespace doubles
