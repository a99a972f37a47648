// How groups come to be: the ranks exchange what they are, choose back ends from that, and open them.

#include <algorithm>

#include "base/call_page.hpp"
#include "base/text.hpp"
#include "collectives/bootstrap/bootstrap.hpp"
#include "collectives/gloo/gloo.hpp"
#include "collectives/group/state.hpp"
#include "collectives/nccl/nccl.hpp"
#include "collectives/shm/shm.hpp"

namespace ddp::detail {

Group GroupState::join(const Settings& settings, const RankInfo& self, std::source_location where) {
  const auto world = std::make_shared<GroupState>();
  world->path_ = "world/";
  world->timeout_ = settings.timeout;
  auto& rank_table = world->context_.rank_table;
  rank_table.rank = settings.rendezvous.rank;
  for (int rank = 0; rank < settings.rendezvous.size; ++rank) rank_table.members.push_back({.world_rank = rank});

  const Request request{.signature = {Kind::init}, .where = where, .timeout = settings.timeout};
  world->set_up(request, [&] {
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
    world->open_backends(bootstrap);
  });
  return Group(world);
}

Group GroupState::split(int color, int key, std::source_location where) {
  const Request request{.signature = {Kind::split}, .where = where, .timeout = timeout_};
  const auto path = fmt::format("{}split_{}/", path_, splits_++);
  const std::array own{color, key};
  std::vector<int> wishes(2 * rank_table().members.size());
  if (host_choice_.backend != Backend::none) {
    run({.kind = Kind::split, .input = own, .output = wishes, .where = where});
  } else {
    set_up(request, [&] {
      Bootstrap bootstrap(session_.get(), path, context_, request, [](int) { return false; });
      auto* wish = reinterpret_cast<char*>(wishes.data());
      for (const auto& bytes : bootstrap.all_gather("wish", store::encode(own))) wish += bytes.copy(wish, sizeof(own));
    });
  }

  std::vector<std::pair<int, int>> keys_and_ranks;
  for (std::size_t rank = 0; rank < rank_table().members.size(); ++rank) {
    if (wishes[2 * rank] == color) keys_and_ranks.emplace_back(wishes[2 * rank + 1], rank);
  }
  std::sort(keys_and_ranks.begin(), keys_and_ranks.end());

  const auto part = std::make_shared<GroupState>();
  part->session_ = session_;
  part->path_ = fmt::format("{}color_{}/", path, color);
  part->timeout_ = timeout_;
  auto& members = part->context_.rank_table;
  for (const auto& [its_key, rank] : keys_and_ranks) {
    if (rank == rank_table().rank) members.rank = members.size();
    members.members.push_back(rank_table().member(rank));
  }
  if (members.size() > 1) part->context_.note_store = session_->note_store(part->path_);
  Bootstrap bootstrap(session_.get(), part->path_, part->context_, request, [&](int rank) {
    return host_ && host_->is_gone(keys_and_ranks[static_cast<std::size_t>(rank)].second);
  });
  part->set_up(request, [&] { part->open_backends(bootstrap); });
  std::erase_if(parts_, [](const auto& known) { return known.expired(); });
  parts_.push_back(part);
  return Group(part);
}

void GroupState::leave_store() {
  if (session_) session_->leave();
}

Group GroupState::assemble(RankTable rank_table,
                           const std::function<std::unique_ptr<HostBackend>(GroupContext&)>& make_host) {
  const auto group = std::make_shared<GroupState>();
  group->context_.rank_table = std::move(rank_table);
  group->host_choice_ = choose_host_backend(group->rank_table());
  group->device_choice_ = {.problem = "the ranks are threads"};
  group->host_ = make_host(group->context_);
  return Group(group);
}

void GroupState::open_backends(Bootstrap& bootstrap) {
  const auto& members = rank_table().members;
  context_.check_calls = std::any_of(members.begin(), members.end(), [](const RankInfo& m) { return m.check_calls; });
  host_choice_ = choose_host_backend(rank_table());
  device_choice_ = choose_device_backend(rank_table());
  // A job on GPUs can do without a host back end, unless it asked for one or has calls compared through it.
  const auto asked = [](const RankInfo& m) { return m.wanted_host_backend != Backend::none; };
  if (host_choice_.backend == Backend::none && (device_choice_.backend == Backend::none || context_.check_calls ||
                                                std::any_of(members.begin(), members.end(), asked))) {
    throw UnavailableError(error_prefix(bootstrap.request(), rank_table()) + host_choice_.problem);
  }

  if (host_choice_.backend == Backend::gloo) host_ = make_gloo_backend(context_, bootstrap);
  if (host_choice_.backend == Backend::shared_memory) {
    host_ = shm::make_backend(context_, shm::share_segment(context_, bootstrap));
  }
  if (host_) {  // Nobody goes on, and perhaps exits, while another still needs it or its store.
    Request barrier = bootstrap.request();
    barrier.signature.kind = Kind::init;
    host_->collective(barrier);
  }
  if (device_choice_.backend == Backend::nccl) device_ = make_nccl_backend(context_, bootstrap, host_.get());
}

void GroupState::set_up(const Request& request, const std::function<void()>& steps) {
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
  throw_public(context_.settle(seen, request), request, rank_table());
}

}  // namespace ddp::detail
