#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "rendezvous/store/wire_format.hpp"

namespace ddp::store {

/// A request for which there is no room.
class StoreFull : public ProtocolError {
 public:
  StoreFull() : ProtocolError("the store is full") {}
};

/// What a string counts for, with the nodes and heap blocks around it.
constexpr std::size_t cost_of(std::string_view text) { return text.size() + 128; }

/// Counts the memory of one store. Counting never fails: ask for room first.
class MemoryBudget {
 public:
  /// Enough for any request that names one key and carries no long value.
  static constexpr std::size_t kSmall = 3 * kMaxKeySize;

  /// Bytes that count for as long as it lives, which must not be longer than the budget does.
  class Charge {
   public:
    explicit Charge(MemoryBudget& budget, std::size_t bytes = 0) : budget_(&budget) { set(bytes); }
    Charge(Charge&& other) noexcept : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
    ~Charge() { set(0); }

    std::size_t bytes() const { return bytes_; }
    void set(std::size_t bytes) { budget_->used_ += bytes - std::exchange(bytes_, bytes); }

   private:
    MemoryBudget* budget_;
    std::size_t bytes_ = 0;
  };

  explicit MemoryBudget(std::size_t limit) : limit_(limit) {}
  MemoryBudget(MemoryBudget&&) = delete;

  std::size_t limit() const { return limit_; }
  std::size_t used() const { return used_; }

  /// Throws StoreFull unless that much more fits.
  void require(std::size_t bytes) const {
    if (used_ + bytes > limit_) throw StoreFull();
  }

  /// The same, but it also keeps the last sixteenth free, so that a client that fills the store with
  /// large values does not take the others' counters and barriers down with it.
  void require_for_large_write(std::size_t bytes) const { require(bytes + limit_ / 16); }

  /// Whichever of the two suits the size.
  void require_for_write(std::size_t bytes) const {
    if (bytes > kSmall) return require_for_large_write(bytes);
    if (bytes > 0) require(bytes);
  }

 private:
  std::size_t limit_;
  std::size_t used_ = 0;
};

}  // namespace ddp::store
