#include "collectives/bootstrap/bootstrap.hpp"

#include "base/text.hpp"

namespace ddp::detail {

Bootstrap::Bootstrap(Session* session, std::string path, GroupContext& context, const Request& request,
                     HostBackend* host, std::vector<int> ranks_in_host)
    : session_(session),
      path_(std::move(path)),
      context_(context),
      request_(request),
      host_(host),
      ranks_in_host_(std::move(ranks_in_host)) {}

std::vector<std::string> Bootstrap::all_gather(const std::string& topic, const std::string& value) {
  return collect(topic, value, 0, context_.rank_table.size());
}

std::string Bootstrap::broadcast(const std::string& topic, const std::string& value, int root) {
  return collect(topic, value, root, root + 1).front();
}

void Bootstrap::check(const WaitDeadline& wait_deadline, const std::vector<int>& awaited) const {
  for (const int rank : awaited) {
    if (host_ != nullptr) host_->watch(ranks_in_host_[static_cast<std::size_t>(rank)]);
    check_alive(rank);
  }
  wait_deadline.check_with_peers(awaited);
}

void Bootstrap::check_all(const WaitDeadline& wait_deadline) const {
  for (int rank = 0; rank < context_.rank_table.size(); ++rank) check_alive(rank);
  wait_deadline.check_with_peers({});
}

bool Bootstrap::is_gone(int rank) const {
  return host_ != nullptr && rank != context_.rank_table.rank &&
         host_->is_gone(ranks_in_host_[static_cast<std::size_t>(rank)]);
}

void Bootstrap::check_alive(int rank) const {
  if (is_gone(rank)) throw Failure::lost(context_.rank_table, rank, "its process has ended");
}

std::vector<std::string> Bootstrap::collect(const std::string& topic, const std::string& value, int first, int end) {
  if (context_.rank_table.size() == 1) return {value};
  const auto key_of = [&](int rank) { return fmt::format("{}{}/{}", path_, topic, rank); };
  if (const int self = context_.rank_table.rank; self >= first && self < end) session_->set(key_of(self), value);
  std::vector<std::string> keys;
  keys.reserve(static_cast<std::size_t>(end - first));
  for (int rank = first; rank < end; ++rank) keys.push_back(key_of(rank));

  for (const WaitDeadline wait_deadline(context_, request_);;) {
    if (auto values = session_->try_get(keys, 250ms)) return std::move(*values);
    // Finding out who is missing takes a round trip per rank, so it is done only when there is something to say.
    const bool alarm = context_.peer_has_failed();
    const bool due = alarm || wait_deadline.due();
    std::vector<int> missing;
    for (int rank = first; rank < end; ++rank) {
      if ((due || is_gone(rank)) && !session_->has(key_of(rank))) missing.push_back(rank);
    }
    if (!missing.empty()) check(wait_deadline, missing);
    if (alarm) throw Failure::timeout(context_.rank_table, missing, request_.timeout);
  }
}

}  // namespace ddp::detail
