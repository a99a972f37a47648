#pragma once

#include <functional>
#include <map>

#include "collectives/group/call.hpp"
#include "collectives/group/settings.hpp"
#include "collectives/group/work_queue.hpp"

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
  [[noreturn]] void refuse(const Request& request, const std::string& why) const;

  WorkQueue& queue_of(const Request& request);
  /// One request, or a send and a recv.
  void run_on_host(std::span<const Request> requests);
  void execute_on_host(std::span<const Request> requests);
  std::shared_ptr<Completion> launch(const Request& request);
  std::shared_ptr<Completion> start_on_device(std::span<const Request> requests);
  Work launch_pair(const std::array<Request, 2>& send_and_recv);
  Work make_work(std::vector<std::shared_ptr<Completion>> parts);

  // In order of dependence: each may use those above it.
  std::shared_ptr<Session> session_;
  /// Starts this group's keys in the store.
  std::string path_;
  GroupContext context_;
  Choice host_choice_;
  Choice device_choice_;
  Duration timeout_ = Settings().timeout;
  std::array<std::uint64_t, 2> collectives_by_memory_{};
  int splits_ = 0;
  std::vector<std::weak_ptr<GroupState>> parts_;
  std::unique_ptr<HostBackend> local_ = make_local_backend(context_);
  /// Null in a group of one, and where there is none to be had.
  std::unique_ptr<HostBackend> host_;
  std::unique_ptr<DeviceBackend> device_;
  /// Messages do not queue behind collectives or behind other peers' messages, or two ranks that each start
  /// a send and then a recv would wait for each other.
  WorkQueue collective_queue_;
  std::map<std::pair<Kind, int>, WorkQueue> message_lanes_;
};

/// Forms groups: the ranks exchange what they are, choose back ends from that, and open them.
class GroupFactory {
 public:
  static Group join(const Settings& settings, const RankInfo& self, std::source_location where);
  static Group split(GroupState& parent, int color, int key, std::source_location where);
  /// A group whose host back end the caller makes, for ranks that are threads of one process.
  static Group assemble(RankTable rank_table,
                        const std::function<std::unique_ptr<HostBackend>(GroupContext&)>& make_host);

 private:
  static void open_backends(GroupState& group, Bootstrap& bootstrap);
};

}  // namespace ddp::detail
