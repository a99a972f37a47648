#pragma once

// The axis that all charts of a page share, so that what happened at one time lines up.

#include "launcher/page/markup.hpp"

namespace ddp::launcher {

class TimeAxis {
 public:
  TimeAxis(double start, double end);

  double start() const { return start_; }
  double span() const { return span_; }
  /// From 0 to 100. A time outside the run is at its nearer end.
  double percent(double time) const;
  /// Since the start for a short run, and otherwise by the clock.
  std::string moment(double time) const;

  /// Vertical lines, for the inside of an <svg>.
  Markup grid() const;
  /// A row with their labels.
  Markup labels() const;

 private:
  double start_;
  double span_;
  std::vector<std::pair<double, std::string>> ticks_;
};

/// A name, a plot along the axis, and figures, in the columns that all rows share.
Markup chart_row(std::string_view kind, const Markup& name, const Markup& plot, const Markup& figures);

/// The least of 1, 2, 5, 10 and so on, or of their fractions, that is at least `least`.
double round_interval(double least);

}  // namespace ddp::launcher
