#pragma once

#include <functional>
#include <map>

#include "collectives/group/batch.hpp"
#include "collectives/group/call.hpp"
#include "collectives/group/settings.hpp"
#include "collectives/group/work_queue.hpp"

struct ncclComm;

namespace ddp::detail {

class Bootstrap;
class Session;

/// What a Group is a handle to. Every operation passes through here: it is validated, numbered, and given to
/// the back end for its memory. All functions throw the public errors.
class GroupState : public std::enable_shared_from_this<GroupState> {
 public:
  ~GroupState();

  void run(const Call& call);
  Work start(const Call& call);
  void run(const Call& send, const Call& recv);
  Work start(const Call& send, const Call& recv);

  /// Between these, start() only collects its calls, and run() is refused.
  void begin_batch();
  Work end_batch();
  void drop_batch() { batch_.reset(); }

  /// Makes the operations in progress give up.
  void cancel(const std::string& why) { context_.health.fail(Failure::own(why)); }

  /// At the exit, which may leave handles to this group and its subgroups on the stack.
  void leave();
  /// After that, for a world that such handles keep from being destroyed.
  void leave_store();
  static GroupState& of(const Group& group) { return *group.state_; }

  const RankTable& rank_table() const { return context_.rank_table; }
  const Choice& choice(Memory memory) const { return memory == Memory::host ? host_choice_ : device_choice_; }
  void set_timeout(Duration timeout) { timeout_ = timeout; }

 private:
  friend class GroupFactory;

  Group handle() { return Group(shared_from_this()); }

  Request admit(const Call& call);
  void check_stream(const Request& request) const;
  /// Gives it its place among the group's calls.
  void number(Request& request);
  /// Both, for a blocking call.
  Request admit_now(const Call& call);
  [[noreturn]] void refuse(const Request& request, const std::string& why) const;

  Work start(std::span<Request> requests);
  Work launch(std::span<Request> requests);

  WorkQueue& queue_of(const Request& request);
  HostBackend& backend_of(const Request& request);
  /// One request, or a send and a recv.
  void run_on_host(std::span<const Request> requests);
  void execute_on_host(std::span<const Request> requests);
  void guard_host(const Request& request, const auto& steps);
  /// Null if it has finished already.
  std::shared_ptr<Completion> start_on_host(const Request& request);

  /// Throws UsageError unless they can be one NCCL group.
  void check_device_calls(std::span<const Request> requests) const;
  std::shared_ptr<Completion> start_on_device(std::span<const Request> requests);
  void add_part(Work& work, std::shared_ptr<Completion> part);
  Work work_of(std::shared_ptr<Completion> part);

  // In order of dependence: each may use those above it.
  std::shared_ptr<Session> session_;
  /// Starts this group's keys in the store.
  std::string path_;
  /// Unique in this process, and 0 for a world.
  std::uint64_t id_ = 0;
  /// "2.1" in the group's name.
  std::string number_;
  GroupContext context_;
  Choice host_choice_;
  Choice device_choice_;
  Duration timeout_ = Settings().timeout;
  std::array<std::uint64_t, 2> collectives_by_memory_{};
  bool warned_of_capture_ = false;
  int splits_ = 0;
  int own_communicators_ = 0;
  std::shared_ptr<Batch> batch_;
  std::vector<std::weak_ptr<GroupState>> parts_;
  std::unique_ptr<HostBackend> local_ = make_local_backend(context_);
  /// Null in a group of one.
  std::unique_ptr<HostBackend> host_;
  std::unique_ptr<DeviceBackend> device_;
  /// Messages do not queue behind collectives or behind other peers' messages, or two ranks that each start
  /// a send and then a recv would wait for each other.
  std::function<void(const Request&)> execute_ = [this](const Request& request) { execute_on_host({&request, 1}); };
  WorkQueue collective_queue_{execute_};
  std::map<std::pair<Kind, int>, WorkQueue> message_lanes_;
};

/// Forms groups: the ranks exchange what they are, choose back ends from that, and open them.
class GroupFactory {
 public:
  static Group join(const Settings& settings, const RankInfo& self, Place where);
  static Group split(GroupState& parent, int color, int key, Place where);
  /// A communicator that belongs to the program.
  static ncclComm* make_communicator(GroupState& group, Place where);
  /// A group whose host back end the caller makes, for ranks that are threads of one process.
  static Group assemble(RankTable rank_table,
                        const std::function<std::unique_ptr<HostBackend>(GroupContext&)>& make_host);

 private:
  static void open_backends(GroupState& group, Bootstrap& bootstrap);
};

}  // namespace ddp::detail
