#pragma once

// nlohmann/json for std::optional and std::variant. For source files only: it is slow to compile.

#include <nlohmann/json.hpp>
#include <optional>
#include <variant>

template <class Value>
struct nlohmann::adl_serializer<std::optional<Value>> {
  template <class Json>
  static void to_json(Json& out, const std::optional<Value>& value) {
    out = value ? Json(*value) : Json();
  }
  template <class Json>
  static void from_json(const Json& in, std::optional<Value>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.template get<Value>());
  }
};

namespace ddp {

/// On one line. Bytes that are not UTF-8, as a worker's may be, are replaced.
inline std::string json_text(const nlohmann::json& value, bool only_ascii = false) {
  return value.dump(-1, ' ', only_ascii, nlohmann::json::error_handler_t::replace);
}

/// The fields of the alternative that `variant` holds, beside those in `tag`, which should say which it is.
template <class Variant>
nlohmann::json variant_to_json(const Variant& variant, nlohmann::json tag) {
  std::visit(
      [&]<class Alternative>(const Alternative& body) {
        if constexpr (!std::is_empty_v<Alternative>) to_json(tag, body);
      },
      variant);
  return tag;
}

/// Nothing if there is no alternative with that index. Throws nlohmann::json::exception.
template <class Variant, std::size_t Index = 0>
std::optional<Variant> variant_from_json(std::size_t index, const nlohmann::json& object) {
  if constexpr (Index == std::variant_size_v<Variant>) {
    return std::nullopt;
  } else {
    using Alternative = std::variant_alternative_t<Index, Variant>;
    if (index != Index) return variant_from_json<Variant, Index + 1>(index, object);
    if constexpr (std::is_empty_v<Alternative>) {
      return Alternative{};
    } else {
      return object.get<Alternative>();
    }
  }
}

}  // namespace ddp
