#pragma once

#include <concepts>

namespace ddp {

/// Makes one visitor for std::visit out of several lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// For a case that takes several types.
template <class Type, class... Types>
concept OneOf = (std::same_as<Type, Types> || ...);

}  // namespace ddp
