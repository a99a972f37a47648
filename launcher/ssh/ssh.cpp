#include "launcher/ssh/ssh.hpp"

#include "launcher/diagnosis/stderr_tail.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher::ssh {
namespace {

constexpr int kSshFailed = 255;

std::string quoted(std::string_view said) {
  const auto lines = split(excerpt(said), '\n');
  return lines.empty() ? "" : fmt::format("\n  ssh's last stderr:\n    {}", join(lines, "\n    "));
}

Ending refusal(int status, std::string_view what, std::string_view said, std::string_view remedy) {
  return {status, FinalMessage::refusal(fmt::format("{}{}\n  Try: {}.", what, quoted(said), remedy))};
}

}  // namespace

Ending stopped_by(int signal) {
  const auto verdict = protocol::Verdict::stopped_by(signal);
  return {verdict.exit_status, {.level = Verbosity::warning, .text = verdict.reason}};
}

std::vector<std::string> ssh_arguments(const std::string& destination) {
  // Single quotes mean the same to sh, csh and fish, as long as they hold no backslash, newline or exclamation mark.
  const auto command = fmt::format(R"(sh -c 'IFS= read -r p; [ -x "$p" ] || p=ddplaunch; exec "$p" {}')", kAsRelay);
  // A terminal would change the bytes, and many logins at once cannot share one for their questions.
  // The user's port forwardings would collide between the logins, and with a session that is already open.
  return {"ssh",       "-T",   "-oBatchMode=yes", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "--",
          destination, command};
}

Ending explain_failed_login(const std::string& destination, ExitStatus status, std::string_view said,
                            const std::string& program) {
  if (status.code == kExitNotFound) {
    return refusal(kExitNotFound, fmt::format("{} has no ddplaunch, at {} or on its PATH", destination, program), said,
                   "install it there, or in a folder that all hosts share");
  }
  if (status.code == kExitBadUsage && contains(said, kAsRelay)) {
    return refusal(kExitBadUsage, fmt::format("{} has a ddplaunch that is too old for --hosts", destination), "",
                   "install the same version on every host");
  }
  if (status.code != kSshFailed) {
    return refusal(status.code == kExitCannotExecute ? kExitCannotExecute : 1,
                   fmt::format("the login to {} ended with status {} before ddplaunch had started there", destination,
                               status.shell_status()),
                   said, fmt::format("see what `ssh {} ddplaunch --version` says", destination));
  }
  if (contains(said, "Host key verification failed")) {
    return refusal(1, fmt::format("ssh does not trust the host key of {}", destination), said,
                   fmt::format("run `ssh {}` once, and check the key", destination));
  }
  if (contains(said, "Permission denied (") || contains(said, "Too many authentication failures")) {
    return refusal(
        1, fmt::format("cannot log in to {}", destination), said,
        fmt::format("make `ssh {} true` work without a question, as with ssh-copy-id or ssh-add", destination));
  }
  return refusal(1, fmt::format("cannot reach {} over ssh", destination), said,
                 fmt::format("check the name, and see what `ssh -v {} true` says", destination));
}

Ending explain_lost_connection(const std::string& destination, std::string_view why, std::string_view said) {
  const auto text = fmt::format("job failed: lost the connection to {}: {}{}", destination, why, quoted(said));
  return {1, {.text = printable(text), .is_cause = true}};
}

Ending explain_other_version(const std::string& destination, std::string_view theirs, std::string_view ours) {
  return refusal(kExitBadUsage, fmt::format("{} has ddplaunch {}, but this is {}", destination, theirs, ours), "",
                 "install the same version on every host");
}

}  // namespace ddp::launcher::ssh
