#include <cmath>

#include "base/text.hpp"
#include "collectives/core/wire.hpp"
#include "ddp/data_parallel.hpp"

namespace ddp {

void Metrics::mean(const std::string& name, double value, double weight) {
  if (!(weight >= 0)) throw UsageError(fmt::format("Metrics: the weight of '{}' must be 0 or more", name));
  // The mean of an empty batch is NaN, and must not spoil the others.
  add(name, {Op::average, weight == 0 ? 0 : value * weight, weight});
}

void Metrics::sum(const std::string& name, double value) { add(name, {Op::sum, value, 0}); }
void Metrics::min(const std::string& name, double value) { add(name, {Op::min, value, 0}); }
void Metrics::max(const std::string& name, double value) { add(name, {Op::max, value, 0}); }

void Metrics::add(const std::string& name, const Entry& entry) {
  const auto [place, is_new] = entries_.try_emplace(name, entry);
  if (is_new) return;
  Entry& total = place->second;
  if (total.op != entry.op) {
    throw UsageError(fmt::format("Metrics: '{}' is used both for {} and for {}; give each its own name", name,
                                 to_string(total.op), to_string(entry.op)));
  }
  if (entry.op == Op::sum || entry.op == Op::average) {
    total.value += entry.value;
    total.weight += entry.weight;
  } else if (std::isnan(entry.value) || (entry.op == Op::min ? entry.value < total.value : entry.value > total.value)) {
    total.value = entry.value;
  }
}

std::map<std::string, double> Metrics::merge(Group& group, Group::Where where) {
  detail::Writer own;
  for (const auto& [name, entry] : entries_) own.text(name).value(entry.op).value(entry.value).value(entry.weight);
  Metrics all;
  for (const auto& bytes : group.all_gather_bytes(own.bytes(), where)) {
    for (detail::Reader reader(bytes); !reader.at_end();) {
      const auto name = reader.text();
      all.add(name, {reader.value<Op>(), reader.value<double>(), reader.value<double>()});
    }
  }
  entries_.clear();
  std::map<std::string, double> merged;
  for (const auto& [name, entry] : all.entries_) {
    merged[name] = entry.op != Op::average ? entry.value : entry.weight > 0 ? entry.value / entry.weight : NAN;
  }
  return merged;
}

}  // namespace ddp
