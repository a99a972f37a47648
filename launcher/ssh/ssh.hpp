#pragma once

// How ssh is called, and what it means when it ends.

#include "launcher/events/final_message.hpp"

namespace ddp::launcher::ssh {

/// The first argument of the ddplaunch that ssh starts.
inline constexpr std::string_view kAsRelay = "--as-ssh-relay";

/// How a host's part in the job ended, or the whole job.
struct Ending {
  int status = 0;
  FinalMessage final_message;
};

Ending stopped_by(int signal);

/// With argv[0]. The login shell, whichever it is, sees only fixed text. That reads the path of ddplaunch as one line
/// from stdin, and starts it as a relay; if nothing is there, it starts the one on the login's PATH.
std::vector<std::string> ssh_arguments(const std::string& destination);

/// For an ssh that ended before any relay had greeted. `said` is what it wrote to stderr, and `program` is that path.
Ending explain_failed_login(const std::string& destination, ExitStatus status, std::string_view said,
                            const std::string& program);

Ending explain_lost_connection(const std::string& destination, std::string_view why, std::string_view said = {});

Ending explain_other_version(const std::string& destination, std::string_view theirs, std::string_view ours);

}  // namespace ddp::launcher::ssh
