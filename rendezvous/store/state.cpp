#include "rendezvous/store/state.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

namespace ddp::store {
namespace {

/// As lenient as PyTorch's std::stoll: leading blanks, a sign and trailing junk are fine.
std::int64_t parse_counter(const std::string& text) {
  char* end = nullptr;
  errno = 0;
  const std::int64_t value = std::strtoll(text.c_str(), &end, 10);
  if (end == text.c_str() || errno == ERANGE) throw ProtocolError("it added to a value that is not a number");
  return value;
}

/// An awaited key is held twice: with its line, and with its client.
std::size_t cost_of_waiting(const std::string& key) { return 2 * cost_of(key); }

}  // namespace

void State::apply(ClientId client, Request request) {
  auto& strings = request.strings;
  const auto is_present = [this](const std::string& key) { return present(key); };
  const auto send_integer = [&](auto number) { replies_.send(client, encode(static_cast<std::int64_t>(number))); };

  switch (request.opcode) {
    case Opcode::set:
      put(strings[0], std::move(strings[1]));
      wake_all(strings[0]);
      break;
    case Opcode::append:
      append(strings[0], strings[1]);
      wake_all(strings[0]);
      break;
    case Opcode::add: {
      const auto total = sum(strings[0], request.number);
      put(strings[0], std::to_string(total));
      wake_all(strings[0]);
      send_integer(total);
      break;
    }
    case Opcode::compare_set: compare_set(client, request); break;
    case Opcode::get:
    case Opcode::multi_get:
      for (const auto& key : strings) get(client, key);
      break;
    case Opcode::check:
      replies_.send(client, encode(std::ranges::all_of(strings, is_present) ? kKeysPresent : kKeysMissing));
      break;
    case Opcode::wait:
      std::erase_if(strings, is_present);
      wait_for(client, strings);
      break;
    case Opcode::cancel_wait:
      forget(client);
      replies_.send(client, encode(kWaitCancelled));
      break;
    case Opcode::barrier: barrier(client, strings[0], request.number); break;
    case Opcode::num_keys: send_integer(values_.size()); break;
    case Opcode::delete_key: send_integer(erase(strings[0])); break;
    case Opcode::list_keys: list_keys(client); break;
    case Opcode::ping: replies_.send(client, encode(static_cast<std::uint32_t>(request.number))); break;
    case Opcode::queue_push: queue_push(strings[0], std::move(strings[1])); break;
    case Opcode::queue_pop: queue_pop(client, strings[0]); break;
    case Opcode::queue_length: send_integer(queue_length(strings[0])); break;
    case Opcode::validate:
    case Opcode::multi_set: break;  // The parser consumes these.
  }
}

void State::forget(ClientId client) {
  const auto wait = awaited_.extract(client);
  if (!wait) return;
  for (const auto& [key, place] : wait.mapped()) {
    const auto line = lines_.find(key);
    line->second.erase(place);
    refund_key(cost_of_waiting(key));
    if (line->second.empty()) lines_.erase(line);
  }
}

bool State::present(const std::string& key) const { return values_.contains(key) || queues_.contains(key); }

/// Fails unless there is room for `further_cost` too.
void State::put(const std::string& key, std::string value, std::size_t further_cost) {
  auto found = values_.find(key);
  const bool is_new = found == values_.end();
  const bool differs = is_new || found->second->bytes != value;
  const auto freed = !is_new && found->second.use_count() == 1 ? found->second->charge.bytes() : 0;
  const auto cost = differs ? cost_of(value) + (is_new ? cost_of(key) : 0) : 0;
  budget_.require_for_write(cost - std::min(cost, freed) + further_cost);
  if (!differs) return;
  if (is_new) {
    found = values_.try_emplace(key).first;
    charge_key(cost_of(key));
  }
  found->second = std::make_shared<Value>(budget_, std::move(value));
  const bool is_wait_note = key.starts_with('/') && std::string_view(key).substr(1).starts_with(kWaitNotePrefix);
  if (!is_wait_note) ++changes_;
}

void State::append(const std::string& key, const std::string& suffix) {
  const auto found = values_.find(key);
  if (found == values_.end()) return put(key, suffix);
  auto& value = found->second;
  const bool pinned = value.use_count() > 1;
  budget_.require_for_write(suffix.size() + (pinned ? value->charge.bytes() : 0));
  if (pinned) value = std::make_shared<Value>(budget_, value->bytes);
  value->charge.set(cost_of(value->bytes += suffix));
  ++changes_;
}

bool State::erase(const std::string& key) {
  if (values_.erase(key) == 0) return false;
  refund_key(cost_of(key));
  ++changes_;
  return true;
}

std::int64_t State::sum(const std::string& key, std::int64_t delta) const {
  const auto found = values_.find(key);
  const std::int64_t before = found == values_.end() ? 0 : parse_counter(found->second->bytes);
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(before) + static_cast<std::uint64_t>(delta));
}

void State::compare_set(ClientId client, Request& request) {
  const auto& key = request.strings[0];
  const auto& expected = request.strings[1];
  const auto found = values_.find(key);
  if (found == values_.end() ? expected.empty() : found->second->bytes == expected)
    put(key, std::move(request.strings[2]));
  wake_all(key);  // PyTorch's server does so even when nothing was written.
  if (values_.contains(key)) {
    get(client, key);
  } else {
    replies_.send(client, encode_string(expected));
  }
}

void State::get(ClientId client, const std::string& key) {
  if (const auto found = values_.find(key); found != values_.end()) {
    send_string(client, found->second);
  } else {
    replies_.send(client, encode_string(""));
  }
}

void State::list_keys(ClientId client) {
  // The one reply that can be far larger than its request without being shared.
  std::size_t size = 0;
  for (const auto& entry : values_) size += sizeof(std::uint64_t) + entry.first.size();
  if (size > MemoryBudget::kSmall) budget_.require(size);
  replies_.send(client, encode<std::uint64_t>(values_.size()));
  for (const auto& entry : values_) replies_.send(client, encode_string(entry.first));
}

std::int64_t State::queue_length(const std::string& key) const {
  const auto queue = queues_.find(key);
  return queue == queues_.end() ? 0 : std::ssize(queue->second);
}

void State::queue_push(const std::string& key, std::string value) {
  const auto key_cost = queues_.contains(key) ? 0 : cost_of(key);
  budget_.require_for_write(key_cost + cost_of(value));
  charge_key(key_cost);
  queues_[key].push_back(std::make_shared<Value>(budget_, std::move(value)));
  ++changes_;
  while (lines_.contains(key) && !wake_oldest(key)) continue;
}

void State::queue_pop(ClientId client, const std::string& key) {
  replies_.send(client, encode(queue_length(key)));
  const auto queue = queues_.find(key);
  if (queue == queues_.end()) return;
  send_string(client, queue->second.front());
  queue->second.pop_front();
  ++changes_;
  if (!queue->second.empty()) return;
  queues_.erase(queue);
  refund_key(cost_of(key));
}

void State::barrier(ClientId client, const std::string& key, std::int64_t size) {
  const auto arrived = sum(key, 1);
  // A client that has no room to wait must not count as arrived.
  put(key, std::to_string(arrived), arrived < size ? cost_of_waiting(key) : 0);
  if (arrived < size) {
    wait_for(client, {key});
  } else {
    wake_all(key);
    replies_.send(client, encode(kWaitOver));
  }
}

void State::wait_for(ClientId client, const std::vector<std::string>& missing) {
  if (missing.empty()) return replies_.send(client, encode(kWaitOver));
  std::size_t cost = 0;
  for (const auto& key : missing) cost += cost_of_waiting(key);
  budget_.require_for_write(cost);
  forget(client);  // One wait per client bounds what it can make the store hold.
  auto& places = awaited_[client];
  for (const auto& key : missing) {
    if (places.contains(key)) continue;
    auto& line = lines_[key];
    places.emplace(key, line.insert(line.end(), client));
    charge_key(cost_of_waiting(key));
  }
}

/// Ticks `key` off for its oldest waiter, and says whether that ended the wait.
bool State::wake_oldest(const std::string& key) {
  const auto line = lines_.find(key);
  const ClientId client = line->second.front();
  line->second.pop_front();
  if (line->second.empty()) lines_.erase(line);

  const auto wait = awaited_.find(client);
  wait->second.erase(key);
  refund_key(cost_of_waiting(key));
  if (!wait->second.empty()) return false;
  awaited_.erase(wait);
  replies_.send(client, encode(kWaitOver));
  return true;
}

void State::wake_all(const std::string& key) {
  while (lines_.contains(key)) wake_oldest(key);
}

void State::send_string(ClientId client, const ValuePtr& value) {
  replies_.send(client, encode<std::uint64_t>(value->bytes.size()));
  replies_.send(client, SharedValue(value, &value->bytes));
}

}  // namespace ddp::store
