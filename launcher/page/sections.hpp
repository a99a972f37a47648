#pragma once

// The parts of a run's page. Each is empty if it has nothing to show.

#include "launcher/history/timeline_file.hpp"
#include "launcher/page/series.hpp"

namespace ddp::launcher {

/// The job, its command, its main figures, and why it failed.
Markup heading_section(const PastRun& run);
Markup ledger_section(const PastRun& run);
Markup findings_section(const PastRun& run, const TimeAxis& axis);
/// Restarts with their errors, hang reports, signals, warnings and the last message.
Markup incidents_section(const PastRun& run, const TimeAxis& axis);

/// Rows for the attempts and the findings' times.
Markup attempt_rows(const PastRun& run, const TimeAxis& axis);
Markup step_time_row(const PastTimeline& timeline, const TimeAxis& axis);
Markup step_row(const MetricSeries& series, const TimeAxis& axis);
Markup ranks_section(const PastTimeline& timeline, const TimeAxis& axis);
Markup metrics_section(const MetricSeries& series, const TimeAxis& axis);

}  // namespace ddp::launcher
