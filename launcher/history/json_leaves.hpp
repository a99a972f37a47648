#pragma once

// JSON without a tree, for the two files that may hold millions of numbers. nlohmann's SAX interface takes about three
// times as long over them.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

namespace ddp::launcher {

/// One level on the way to a value: a member of an object, or an element of an array.
struct JsonLevel {
  bool is_array = false;
  std::string_view key;
  std::size_t index = 0;
};
using JsonPath = std::span<const JsonLevel>;

/// A number, a string, a boolean or null, as it is written. It is converted only if somebody asks.
struct JsonLeaf {
  std::string_view source;

  /// Each gives nothing, or an empty text, for a value of another type or one that does not fit.
  std::optional<double> number() const;
  std::optional<std::int64_t> integer() const;
  std::string text() const;
};

/// Gives each leaf of an object with its path, which is never empty. Returns whether the text was one whole object of
/// at most 8 levels. It checks the structure, but not the spelling of the leaves.
bool for_each_leaf(std::string_view text, const std::function<void(JsonPath, JsonLeaf)>& take);

}  // namespace ddp::launcher
