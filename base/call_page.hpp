#pragma once

// Where a C++ worker shows its launcher which collective it is in. The page is a memory file that the worker
// maps, so keeping it costs no system call, and the launcher finds it by name among the worker's descriptors.

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

namespace ddp {

/// The number is the layout's version. Fields may be added at the end without raising it.
inline constexpr const char* kCallPageName = "ddp-calls-1";

struct PostedCall {
  std::uint64_t calls = 0;  ///< Of any kind and group, so far.
  bool waiting = false;
  std::string operation;
  std::uint64_t sequence = 0;  ///< Among its group's collectives; 0 for other calls.
  std::string file;
  std::uint64_t line = 0;
  std::string group;  ///< Empty for the world.
};

/// Any thread may write. A reader can see a mix of two calls, but only of a worker that is moving anyway.
class CallPage {
 public:
  /// This process's. Without memory files it is one that nobody can read.
  static CallPage& own();

  /// From the contents of another process's. Nothing before its first call.
  static std::optional<PostedCall> read(std::string_view bytes);

  /// `operation` and `file` must be literals.
  void post(std::string_view operation, std::uint64_t sequence, const char* file, std::uint32_t line);
  /// The group of the calls that follow. An `id` always has the same `name`.
  void post_group(std::uint64_t id, std::string_view name);

  /// Shows the latest call as being waited for, while it lives.
  class Wait {
   public:
    Wait() { own().waiting_.store(1, std::memory_order_relaxed); }
    Wait(Wait&&) = delete;
    ~Wait() { own().waiting_.store(0, std::memory_order_relaxed); }
  };

 private:
  using Word = std::atomic<std::uint64_t>;

  struct Text {
    Word source;  // The address or the id of what is in `words`, which saves copying it again.
    std::array<Word, 8> words;

    bool is_new(std::uint64_t id);
    void store(std::string_view text);
    std::string load() const;
  };

  Word calls_;
  Word waiting_;
  Word sequence_;
  Word line_;
  Text operation_;
  Text file_;
  Text group_;
};

}  // namespace ddp
