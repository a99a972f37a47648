#include "launcher/checkpoints/order.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ddp::launcher {

constexpr const char* kDigits = "0123456789";

std::string without_numbers(std::string_view name) {
  std::string shape;
  for (auto start = name.find_first_of(kDigits); start != std::string::npos; start = name.find_first_of(kDigits)) {
    shape += fmt::format("{}#", name.substr(0, start));
    name.remove_prefix(std::min(name.find_first_not_of(kDigits, start), name.size()));
  }
  return shape.append(name);
}

/// Empty if there are none.
static std::string_view digits_of_rank(std::string_view name) {
  const auto word = name.rfind("rank");
  if (word == std::string::npos) return {};
  name.remove_prefix(std::min(name.find_first_not_of("-_=", word + 4), name.size()));
  return name.substr(0, name.find_first_not_of(kDigits));
}

std::optional<int> rank_in(std::string_view name) { return parse_integer<int>(digits_of_rank(name)); }

std::string without_rank(std::string_view name) {
  const auto digits = digits_of_rank(name);
  std::string save(name);
  return digits.empty() ? save
                        : save.replace(static_cast<std::size_t>(digits.data() - name.data()), digits.size(), "#");
}

void sort_oldest_first(std::vector<Checkpoint>& checkpoints) {
  if (checkpoints.empty()) return;
  const auto shape = without_numbers(checkpoints.front().name);
  const bool has_shape =
      std::ranges::all_of(checkpoints, [&](const auto& each) { return without_numbers(each.name) == shape; });
  // A fraction is a loss or a score, and says nothing of the order unless a counter comes before it.
  const bool is_numbered =
      has_shape && !std::string_view(shape).substr(std::min(shape.find('#'), shape.size())).starts_with("#.#");
  std::ranges::sort(checkpoints, [&](const Checkpoint& left, const Checkpoint& right) {
    if (!is_numbered && left.changed_at != right.changed_at) return left.changed_at < right.changed_at;
    const auto left_save = without_rank(left.name);
    const auto right_save = without_rank(right.name);
    // Rank 0's part stands for a save, so it counts as the newest.
    return left_save != right_save ? natural_less(left_save, right_save) : natural_less(right.name, left.name);
  });
}

}  // namespace ddp::launcher
