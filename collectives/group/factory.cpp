#include <algorithm>
#include <numeric>

#include "base/call_page.hpp"
#include "base/text.hpp"
#include "collectives/bootstrap/bootstrap.hpp"
#include "collectives/group/state.hpp"
#include "collectives/multi_node/multi_node.hpp"
#include "collectives/nccl/nccl.hpp"
#include "collectives/shm/shm.hpp"

namespace ddp::detail {

namespace {

/// Runs set-up steps, and turns whatever stops them into a public error of `request`.
void set_up(GroupContext& context, const Request& request, const std::function<void()>& steps) {
  CallPage::own().post_group(0, {});
  CallPage::own().post(to_string(request.signature.kind), 0, request.where.file, request.where.line);
  const CallPage::Wait shown;
  Failure seen;
  try {
    steps();
    return context.end_wait();
  } catch (const Error&) {
    throw;
  } catch (const Failure& failure) {
    seen = failure;
  } catch (const StoreTimeout& error) {
    seen = {Failure::Type::timeout, {}, error.what()};
  } catch (const StoreError& error) {
    seen = {Failure::Type::lost, {}, fmt::format("lost peer or launcher that hosted the store: {}", error.what())};
  } catch (const std::exception& error) {
    seen = Failure::own(error.what());
  }
  throw_public(context.settle(seen, request), request, context.rank_table);
}

}  // namespace

Group GroupFactory::join(const Settings& settings, const RankInfo& self, Place where) {
  const auto world = std::make_shared<GroupState>();
  world->path_ = "world/";
  world->timeout_ = settings.timeout;
  auto& rank_table = world->context_.rank_table;
  rank_table.rank = settings.rendezvous.rank;
  for (int rank = 0; rank < settings.rendezvous.size; ++rank) rank_table.members.push_back({.world_rank = rank});

  const Request request{.signature = {Kind::init}, .where = where, .timeout = settings.timeout};
  set_up(world->context_, request, [&] {
    RankInfo own = self;
    if (rank_table.size() > 1) {
      const WaitDeadline wait_deadline(world->context_, request);
      world->session_ = std::make_shared<Session>(settings.rendezvous, settings.port_choice, wait_deadline);
      world->context_.note_store = world->session_->note_store(world->path_);
      world->session_->agree_on_prefix(settings.attempt, settings.is_task, wait_deadline);
      own.address = world->session_->address();
    }
    Bootstrap bootstrap(world->session_.get(), world->path_, world->context_, request);
    const auto records = bootstrap.all_gather("member", encode(own));
    std::transform(records.begin(), records.end(), rank_table.members.begin(), decode_rank_info);
    open_backends(*world, bootstrap);
  });
  return world->handle();
}

Group GroupFactory::split(GroupState& parent, int color, int key, Place where) {
  const Request request{.signature = {Kind::split}, .where = where, .timeout = parent.timeout_};
  const std::array own{color, key};
  std::vector<int> wishes(2 * parent.rank_table().members.size());
  parent.run({.kind = Kind::split, .input = own, .output = wishes, .where = where});
  ++parent.splits_;

  std::vector<std::pair<int, int>> keys_and_ranks;
  for (std::size_t rank = 0; rank < parent.rank_table().members.size(); ++rank) {
    if (wishes[2 * rank] == color) keys_and_ranks.emplace_back(wishes[2 * rank + 1], rank);
  }
  std::sort(keys_and_ranks.begin(), keys_and_ranks.end());

  const auto part = std::make_shared<GroupState>();
  part->session_ = parent.session_;
  part->path_ = fmt::format("{}split_{}/color_{}/", parent.path_, parent.splits_, color);
  static std::atomic<std::uint64_t> subgroups{0};
  part->id_ = ++subgroups;
  part->number_ = fmt::format("{}{}{}", parent.number_, parent.number_.empty() ? "" : ".", parent.splits_);
  part->timeout_ = parent.timeout_;
  auto& members = part->context_.rank_table;
  members.group = fmt::format("group {} (split at {})", part->number_, place_of(CallRecord(request)));
  std::vector<int> ranks_in_parent;
  for (const auto& [its_key, rank] : keys_and_ranks) {
    ranks_in_parent.push_back(rank);
    if (rank == parent.rank_table().rank) members.rank = members.size();
    members.members.push_back(parent.rank_table().member(rank));
  }
  if (members.size() > 1) part->context_.note_store = parent.session_->note_store(part->path_);
  Bootstrap bootstrap(parent.session_.get(), part->path_, part->context_, request, parent.host_.get(), ranks_in_parent);
  set_up(part->context_, request, [&] { open_backends(*part, bootstrap); });
  std::erase_if(parent.parts_, [](const auto& known) { return known.expired(); });
  parent.parts_.push_back(part);
  return part->handle();
}

ncclComm* GroupFactory::make_communicator(GroupState& group, Place where) {
  const Request request{.signature = {Kind::make_nccl_comm}, .where = where, .timeout = group.timeout_};
  if (const auto problem = find_nccl_problem(group.rank_table()); !problem.empty())
    throw UnavailableError(error_prefix(request, group.rank_table()) + problem);
  group.run({.kind = Kind::make_nccl_comm, .where = where});
  ++group.own_communicators_;
  const auto path = fmt::format("{}communicator_{}/", group.path_, group.own_communicators_);
  std::vector<int> ranks(group.rank_table().members.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  Bootstrap bootstrap(group.session_.get(), path, group.context_, request, group.host_.get(), ranks);
  ncclComm* communicator = nullptr;
  set_up(group.context_, request, [&] { communicator = connect_nccl(group.context_, bootstrap); });
  // Until all have theirs, a rank that exits would look lost to the others.
  group.run({.kind = Kind::make_nccl_comm, .where = where});
  return communicator;
}

Group GroupFactory::assemble(RankTable rank_table,
                             const std::function<std::unique_ptr<HostBackend>(GroupContext&)>& make_host) {
  const auto group = std::make_shared<GroupState>();
  group->context_.rank_table = std::move(rank_table);
  group->host_choice_ = choose_host_backend(group->rank_table());
  group->device_choice_ = {.problem = "the ranks are threads"};
  group->host_ = make_host(group->context_);
  return group->handle();
}

void GroupFactory::open_backends(GroupState& group, Bootstrap& bootstrap) {
  const auto& members = group.rank_table().members;
  group.context_.check_calls =
      std::any_of(members.begin(), members.end(), [](const RankInfo& m) { return m.check_calls; });
  group.host_choice_ = choose_host_backend(group.rank_table());
  group.device_choice_ = choose_device_backend(group.rank_table());
  if (group.host_choice_.backend == Backend::none)
    throw UnavailableError(error_prefix(bootstrap.request(), group.rank_table()) + group.host_choice_.problem);

  if (group.host_choice_.backend == Backend::gloo) group.host_ = make_multi_node_backend(group.context_, bootstrap);
  if (group.host_choice_.backend == Backend::shared_memory) {
    const shm::Block all{0, group.rank_table().size()};
    group.host_ = shm::make_backend(group.context_, shm::share_segment(group.context_, all, bootstrap));
  }
  if (group.host_) {  // Nobody goes on, and perhaps exits, while another still needs it or its store.
    Request barrier = bootstrap.request();
    barrier.signature.kind = Kind::init;
    group.host_->collective(barrier);
  }
  if (group.device_choice_.backend == Backend::nccl)
    group.device_ = make_nccl_backend(group.context_, bootstrap, group.host_.get());
}

}  // namespace ddp::detail
