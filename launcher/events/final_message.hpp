#pragma once

// A launcher's final message, and the places besides the console to which it goes.

#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// The job's report, or the error that kept the launcher from having a job.
struct FinalMessage {
  Verbosity level = Verbosity::error;
  std::string text;       ///< Empty if there is nothing to say.
  bool is_cause = false;  ///< What ended the job happened on this node, so no other can tell more.

  static FinalMessage refusal(std::string_view why, std::string_view host = {});
};

std::string encode(const FinalMessage& final_message);
std::optional<FinalMessage> decode_final_message(std::string_view bytes);

/// Writes it, encoded, to a file that another process reads.
void hand_over(const FinalMessage& final_message, int fd);

/// Kubernetes keeps only the end of a longer message, which would lose the headline.
inline constexpr std::size_t kTerminationLogLimit = 4096;

/// At most `limit` bytes, with a final newline. The longest lines lose their ends first, since a report's causes are
/// at the starts of its lines. Only if that is not enough do lines from the middle go.
std::string abridge(std::string_view text, std::size_t limit);

/// Replaces the file's content with the abridged text. Returns what went wrong, if anything did.
std::optional<std::string> write_termination_log(const std::string& path, std::string_view text);

}  // namespace ddp::launcher
