#include "collectives/bootstrap/bootstrap.hpp"

#include "base/text.hpp"

namespace ddp::detail {

Meeting::Meeting(Session* session, std::string path, GroupContext& context, const Request& request,
                 std::function<bool(int)> is_gone)
    : session_(session), path_(std::move(path)), context_(context), request_(request), is_gone_(std::move(is_gone)) {}

std::vector<std::string> Meeting::all_gather(const std::string& topic, const std::string& value) {
  return collect(topic, value, context_.roster.size());
}

std::string Meeting::broadcast(const std::string& topic, const std::string& value) {
  return collect(topic, value, 1).front();
}

void Meeting::check(const Patience& patience, const std::vector<int>& awaited) const {
  for (const int rank : awaited) {
    if (is_gone_(rank)) throw Failure::lost(context_.roster, rank, "its process has ended");
  }
  patience.check_with_board(awaited);
}

std::vector<std::string> Meeting::collect(const std::string& topic, const std::string& value, int ranks) {
  if (context_.roster.size() == 1) return {value};
  const auto key_of = [&](int rank) { return concat(path_, topic, '/', rank); };
  if (context_.roster.rank < ranks) session_->set(key_of(context_.roster.rank), value);
  std::vector<std::string> keys;
  keys.reserve(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) keys.push_back(key_of(rank));

  for (const Patience patience(context_, request_);;) {
    if (auto values = session_->try_get(keys, std::chrono::milliseconds(250))) return std::move(*values);
    // Finding out who is missing takes a round trip per rank, so it is done only when there is something to say.
    const bool alarm = context_.alarm_raised();
    const bool due = alarm || patience.due();
    std::vector<int> missing;
    for (int rank = 0; rank < ranks; ++rank) {
      if ((due || is_gone_(rank)) && !session_->has(key_of(rank))) missing.push_back(rank);
    }
    if (!missing.empty()) check(patience, missing);
    if (alarm) throw Failure::timeout(context_.roster, missing, request_.timeout);
  }
}

}  // namespace ddp::detail
