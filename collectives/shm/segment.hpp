#pragma once

// A group's shared memory and its layout. It is an anonymous file (memfd): it takes no room in /dev/shm, and the
// kernel frees it when the last process has gone, however that happens. All zeros is its initial state.

#include <array>
#include <atomic>
#include <optional>

#include "base/unique_fd.hpp"
#include "collectives/shm/futex_event.hpp"

namespace ddp::detail::shm {

/// What a rank publishes for one step of a collective, or as one tiny message. A small payload rides in the same cache
/// line, so that it costs its readers one miss.
struct alignas(kApart) Post {
  std::atomic<std::uint64_t> step;
  Signature signature;
  alignas(8) std::array<std::byte, 40> small_payload;
  /// Read only to report a mismatch.
  alignas(kApart) CallRecord call;
};

enum class Presence : std::uint32_t { expected, attached, left };

struct RankArea {
  /// Steps alternate between the two, and between two slots.
  std::array<Post, 2> posts;
  /// Rung by others when they have moved one of this rank's channels, or have all reported to it.
  FutexEvent traffic;
  std::atomic<Presence> presence;
  /// Grows while this rank's part of a collective moves over the network.
  std::atomic<std::uint64_t> progress;
};

/// The messages from one rank to another. A tiny one goes through a post if that is free, and all others through a ring
/// buffer. Messages are numbered from 1, which keeps the two ways in order.
struct ChannelState {
  // Of the ring's bytes.
  alignas(kApart) std::atomic<std::uint64_t> written;
  alignas(kApart) std::atomic<std::uint64_t> read;
  std::atomic<std::uint64_t> messages_received;
  // The sender's own.
  alignas(kApart) std::uint64_t messages_sent;
  std::uint64_t known_received;
  std::array<Post, 4> posts;
};

struct Channel {
  ChannelState& state;
  std::span<std::byte> ring;
};

/// Sizes shrink as the group grows, to keep the slots within 16 MiB and the channels within 22 MiB more.
/// Beyond 64 ranks the channels need more, but only the pages of those in use are ever allocated.
struct Layout {
  explicit Layout(std::size_t ranks);

  std::size_t slot_bytes;
  std::size_t ring_bytes;
  std::size_t slots_offset;
  std::size_t counts_offset;
  std::size_t rings_offset;
  std::size_t total_bytes;
};

/// Throws std::system_error.
class Segment {
 public:
  /// Makes a new segment, or maps the one that `file` holds.
  explicit Segment(int ranks, UniqueFd file = {});
  Segment(Segment&&) = delete;
  ~Segment();

  int descriptor() const { return file_.get(); }
  std::size_t slot_bytes() const { return layout_.slot_bytes; }

  RankArea& area(std::size_t rank) const { return reinterpret_cast<RankArea*>(base_ + sizeof(Header))[rank]; }
  std::byte* slot(std::size_t rank, std::size_t parity) const {
    return base_ + layout_.slots_offset + (2 * rank + parity) * layout_.slot_bytes;
  }
  Channel channel(std::size_t from, std::size_t to) const;
  /// Rung by the last rank to post a step. A ring from each would wake every sleeper once for each late rank.
  FutexEvent& all_posted() const { return header().all_posted; }

  /// From now on the others can tell when this process ends.
  void attach(std::size_t rank);
  bool is_gone(std::size_t rank) const;

  /// Whether a signal or a debugger has stopped the rank's process, as far as this one can see.
  bool is_stopped(std::size_t rank) const;

  /// The first failure published stays.
  void publish(const Failure& failure);
  std::optional<Failure> failure() const;
  void throw_if_failed() const {
    if (header().failure_size.load(std::memory_order_acquire) != 0) throw Failure(*failure());
  }

 private:
  friend struct Layout;

  struct alignas(kApart) Header {
    std::atomic<bool> failure_claimed;
    std::atomic<std::uint32_t> failure_size;
    std::array<char, 8000> failure;
    FutexEvent all_posted;
  };

  Header& header() const { return *reinterpret_cast<Header*>(base_); }

  /// The process that holds the rank's lock, or 0 if it is in another pid namespace. Empty if none does.
  std::optional<pid_t> lock_holder(std::size_t rank) const;

  std::size_t ranks_;
  Layout layout_;
  UniqueFd file_;
  std::byte* base_ = nullptr;
};

}  // namespace ddp::detail::shm
