#pragma once

#include "launcher/page/series.hpp"

namespace ddp::launcher {

using ShowValue = std::string (*)(double);

/// The first two become logarithmic where a few high values would flatten all others.
enum class ValueScale { fitted, from_zero, whole_numbers };

/// An <svg> with a line for the means, a band for the extremes, and a mark where values were not finite.
Markup line_chart(const Series& series, const TimeAxis& axis, ShowValue show, ValueScale scale);

}  // namespace ddp::launcher
