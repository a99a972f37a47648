#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ddp {

/// Expands a SLURM host list such as "a[08-10],b[1-2]-x[1,3]". Nothing if it is malformed or absurdly long.
std::optional<std::vector<std::string>> expand_host_list(std::string_view list);

/// Expands SLURM's counts per node, such as "2(x3),1". Nothing if they are malformed or absurdly many.
std::optional<std::vector<int>> expand_task_counts(std::string_view list);

}  // namespace ddp
