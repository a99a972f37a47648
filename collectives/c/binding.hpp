#pragma once

// What the functions of ddp.h share.

#include "collectives/core/request.hpp"
#include "ddp/ddp.h"

struct ddp_group {
  ddp::Group group;
};

namespace ddp::detail {

/// For a catch block. Keeps the message for ddp_last_error().
ddp_status status_of_exception() noexcept;

ddp_status guarded(const auto& steps) noexcept {
  try {
    steps();
    return DDP_OK;
  } catch (...) {
    return status_of_exception();
  }
}

ddp_status guarded(const char* file, int line, const auto& steps) noexcept {
  const ForeignCaller caller({file, static_cast<std::uint32_t>(line)});
  return guarded(steps);
}

[[noreturn]] void refuse_null(const char* name);

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse_null(name);
  return *pointer;
}

inline Group& group_of(ddp_group* group) { return required(group, "group").group; }

/// A value out of range stays so, and is refused where it is used.
template <class Enum>
Enum enum_of(unsigned value) {
  return static_cast<Enum>(std::min(value, 255U));
}

inline Buffer view(void* data, std::size_t count, ddp_type type) { return {data, count, enum_of<DataType>(type)}; }
inline ConstBuffer view(const void* data, std::size_t count, ddp_type type) {
  return {data, count, enum_of<DataType>(type)};
}

}  // namespace ddp::detail
