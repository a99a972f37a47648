#include <algorithm>

#include "base/call_page.hpp"
#include "base/text.hpp"
#include "collectives/bootstrap/bootstrap.hpp"
#include "collectives/gloo/gloo.hpp"
#include "collectives/group/state.hpp"
#include "collectives/nccl/nccl.hpp"
#include "collectives/shm/shm.hpp"

namespace ddp::detail {

namespace {

/// Runs set-up steps, and turns whatever stops them into a public error of `request`.
void set_up(GroupContext& context, const Request& request, const std::function<void()>& steps) {
  CallPage::own().post(to_string(request.signature.kind), 0, request.where);
  const CallPage::Wait shown;
  Failure seen;
  try {
    return steps();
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

Group GroupFactory::join(const Settings& settings, const RankInfo& self, std::source_location where) {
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
      world->session_ = std::make_shared<Session>(settings.rendezvous, wait_deadline);
      world->context_.note_store = world->session_->note_store(world->path_);
      world->session_->agree_on_prefix(settings.attempt, wait_deadline);
      own.address = world->session_->address();
    }
    Bootstrap bootstrap(world->session_.get(), world->path_, world->context_, request, [](int) { return false; });
    const auto records = bootstrap.all_gather("member", encode(own));
    std::transform(records.begin(), records.end(), rank_table.members.begin(), decode_rank_info);
    open_backends(*world, bootstrap);
  });
  return world->handle();
}

Group GroupFactory::split(GroupState& parent, int color, int key, std::source_location where) {
  const Request request{.signature = {Kind::split}, .where = where, .timeout = parent.timeout_};
  const auto path = fmt::format("{}split_{}/", parent.path_, parent.splits_);
  ++parent.splits_;
  const std::array own{color, key};
  std::vector<int> wishes(2 * parent.rank_table().members.size());
  if (parent.host_choice_.backend != Backend::none) {
    parent.run({.kind = Kind::split, .input = own, .output = wishes, .where = where});
  } else {
    set_up(parent.context_, request, [&] {
      Bootstrap bootstrap(parent.session_.get(), path, parent.context_, request, [](int) { return false; });
      auto* wish = reinterpret_cast<char*>(wishes.data());
      for (const auto& bytes : bootstrap.all_gather("wish", store::encode(own))) wish += bytes.copy(wish, sizeof(own));
    });
  }

  std::vector<std::pair<int, int>> keys_and_ranks;
  for (std::size_t rank = 0; rank < parent.rank_table().members.size(); ++rank) {
    if (wishes[2 * rank] == color) keys_and_ranks.emplace_back(wishes[2 * rank + 1], rank);
  }
  std::sort(keys_and_ranks.begin(), keys_and_ranks.end());

  const auto part = std::make_shared<GroupState>();
  part->session_ = parent.session_;
  part->path_ = fmt::format("{}color_{}/", path, color);
  part->timeout_ = parent.timeout_;
  auto& members = part->context_.rank_table;
  for (const auto& [its_key, rank] : keys_and_ranks) {
    if (rank == parent.rank_table().rank) members.rank = members.size();
    members.members.push_back(parent.rank_table().member(rank));
  }
  if (members.size() > 1) part->context_.note_store = parent.session_->note_store(part->path_);
  Bootstrap bootstrap(parent.session_.get(), part->path_, part->context_, request, [&](int rank) {
    return parent.host_ && parent.host_->is_gone(keys_and_ranks[static_cast<std::size_t>(rank)].second);
  });
  set_up(part->context_, request, [&] { open_backends(*part, bootstrap); });
  std::erase_if(parent.parts_, [](const auto& known) { return known.expired(); });
  parent.parts_.push_back(part);
  return part->handle();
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
  // A job on GPUs can do without a host back end, unless it asked for one or has calls compared through it.
  const auto asked = [](const RankInfo& m) { return m.wanted_host_backend != Backend::none; };
  if (group.host_choice_.backend == Backend::none &&
      (group.device_choice_.backend == Backend::none || group.context_.check_calls ||
       std::any_of(members.begin(), members.end(), asked))) {
    throw UnavailableError(error_prefix(bootstrap.request(), group.rank_table()) + group.host_choice_.problem);
  }

  if (group.host_choice_.backend == Backend::gloo) group.host_ = make_gloo_backend(group.context_, bootstrap);
  if (group.host_choice_.backend == Backend::shared_memory) {
    group.host_ = shm::make_backend(group.context_, shm::share_segment(group.context_, bootstrap));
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
