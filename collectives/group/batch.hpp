#pragma once

#include <algorithm>

#include "collectives/core/backend.hpp"

namespace ddp::detail {

using Completions = std::vector<std::shared_ptr<Completion>>;

inline bool all_done(const Completions& parts) {
  return std::ranges::all_of(parts, [](const auto& part) { return part->done(); });
}

/// Throws the first error. Even then, no part is still using its buffers.
inline void wait_for_all(const Completions& parts) {
  std::exception_ptr first_error;
  for (const auto& part : parts) {
    try {
      part->wait();
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

/// Calls that are collected to start together. It is also the end of each of them.
struct Batch final : Completion {
  bool done() override { return !parts || all_done(*parts); }

  void wait() override {
    if (!parts) throw UsageError("a call in a batch cannot be waited for before the batch has started");
    wait_for_all(*parts);
  }

  std::vector<Request> requests;
  /// Set when it starts.
  std::optional<Completions> parts;
};

}  // namespace ddp::detail
