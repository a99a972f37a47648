#pragma once

// Simulated time, machines and TCP. Nothing here knows of membership but the type of a message.

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <variant>

#include "rendezvous/protocol/messages.hpp"

namespace ddp::test {

using Task = std::function<void()>;

/// True time, the order of events, and the one source of chance. All of it follows from the seed on any platform.
class Timeline {
 public:
  explicit Timeline(std::uint64_t seed) : random_(seed) {}

  TimePoint now() const { return now_; }
  void at(TimePoint when, Task task);
  void after(Duration delay, Task task) { at(now_ + delay, std::move(task)); }
  /// Stops early, and returns true, once `done` holds.
  bool run_until(TimePoint end, const std::function<bool()>& done = {});

  std::size_t below(std::size_t limit) { return random_() % limit; }
  bool one_in(std::size_t chances) { return below(chances) == 0; }
  /// Short times are likelier, so that races at every scale get their turn.
  Duration up_to(Duration longest);

 private:
  TimePoint now_;
  std::multimap<TimePoint, Task> tasks_;
  std::mt19937_64 random_;
};

struct Machine {
  std::string name;
  std::string address;
  double clock_rate = 1;
  Duration clock_offset{};
  bool is_up = true;

  TimePoint clock_at(TimePoint true_time) const;
  TimePoint true_time_of(TimePoint reading) const;
};

/// Whatever has connections.
class Process {
 public:
  Process(Timeline& timeline, Machine& its_machine) : machine(its_machine), timeline_(timeline) {}
  virtual ~Process() = default;

  virtual void receive(protocol::LinkId link, const protocol::Message& message) = 0;
  virtual void closed(protocol::LinkId link, protocol::LinkEnd how) = 0;

  /// Runs the task now, or when the process thaws, or never if it is dead.
  void post(Task task);
  /// Each freeze needs a thaw.
  void freeze() { ++freezes_; }
  void thaw();
  bool is_frozen() const { return freezes_ > 0; }
  TimePoint clock() const { return machine.clock_at(timeline_.now()); }

  Machine& machine;
  bool dead = false;

 protected:
  Timeline& timeline_;

 private:
  int freezes_ = 0;
  std::deque<Task> backlog_;
};

/// Ordered connections, which lose nothing unless they are reset. What a partition blocks is delivered after it has
/// healed, and the later the longer it lasted, as TCP backs off.
class Network {
 public:
  /// Blocks what goes from the one set to the other.
  struct Cut {
    std::set<const Machine*> from;
    std::set<const Machine*> to;
    bool rejects = false;  ///< Like some firewalls, it answers with resets and refusals.
  };

  explicit Network(Timeline& timeline) : timeline_(timeline) {}

  Duration longest_delay{};
  bool uses_codec = true;
  Duration delay() { return timeline_.up_to(longest_delay); }

  int cut(Cut cut);
  void heal(int cut);
  void heal_all();
  bool passes(const Machine& from, const Machine& to) const;
  bool rejects(const Machine& from, const Machine& to) const;

  /// Returns the id by which the callee knows the connection.
  protocol::LinkId connect(Process& caller, protocol::LinkId link, Process& callee);
  void send(Process& from, protocol::LinkId link, protocol::Message message);
  void close(Process& from, protocol::LinkId link);
  /// Loses what is under way. This end hears of it at once, and the other perhaps only when it next sends.
  void reset(Process& at, protocol::LinkId link);
  std::vector<protocol::LinkId> links_of(const Process& process) const;

  std::size_t messages() const { return messages_; }

 private:
  using Item = std::variant<protocol::Message, protocol::LinkEnd>;
  /// One direction.
  struct Pipe {
    Process* from;
    protocol::LinkId from_link;
    Process* to;
    protocol::LinkId link;
    std::deque<Item> items;
    bool is_moving = false;
    bool is_broken = false;
  };
  using End = std::pair<const Process*, protocol::LinkId>;

  void push(const std::shared_ptr<Pipe>& pipe, Item item);
  void deliver(Process& to, protocol::LinkId link, Item item);
  void move(const std::shared_ptr<Pipe>& pipe);
  void retransmit();

  Timeline& timeline_;
  std::map<int, Cut> cuts_;
  int next_cut_ = 0;
  std::map<End, std::shared_ptr<Pipe>> open_;
  std::vector<std::pair<std::shared_ptr<Pipe>, TimePoint>> stalled_;
  protocol::LinkId last_accepted_ = 0;
  std::size_t messages_ = 0;
};

}  // namespace ddp::test
