#include "launcher/ssh/ssh.hpp"

#include "base/text.hpp"
#include "launcher/diagnosis/stderr_tail.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher::ssh {
namespace {

constexpr int kSshFailed = 255;

std::string quoted(std::string_view said) {
  const auto lines = split(excerpt(said), '\n');
  return lines.empty() ? "" : concat("\n  ssh's last stderr:\n    ", join(lines, "\n    "));
}

Ending refusal(int status, std::string_view what, std::string_view said, std::string_view remedy) {
  return {status, FinalMessage::refusal(concat(what, quoted(said), "\n  Try: ", remedy, '.'))};
}

}  // namespace

Ending stopped_by(int signal) {
  const auto verdict = protocol::Verdict::stopped_by(signal);
  return {verdict.exit_status, {.level = Verbosity::warning, .text = verdict.reason}};
}

std::vector<std::string> ssh_arguments(const std::string& destination) {
  // Single quotes mean the same to sh, csh and fish, as long as they hold no backslash, newline or exclamation mark.
  const auto command = concat(R"(sh -c 'IFS= read -r p; [ -x "$p" ] || p=ddplaunch; exec "$p" )", kAsRelay, '\'');
  // A terminal would change the bytes, and many logins at once cannot share one for their questions.
  return {"ssh", "-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none", "--", destination, command};
}

Ending explain_failed_login(const std::string& destination, ExitStatus status, std::string_view said,
                            const std::string& program) {
  if (status.code == kExitNotFound) {
    return refusal(kExitNotFound, concat(destination, " has no ddplaunch, at ", program, " or on its PATH"), said,
                   "install it there, or in a folder that all hosts share");
  }
  if (status.code == kExitBadUsage && contains(said, kAsRelay)) {
    return refusal(kExitBadUsage, concat(destination, " has a ddplaunch that is too old for --hosts"), "",
                   "install the same version on every host");
  }
  if (status.code != kSshFailed) {
    return refusal(status.code == kExitCannotExecute ? kExitCannotExecute : 1,
                   concat("the login to ", destination, " ended with status ", status.shell_status(),
                          " before ddplaunch had started there"),
                   said, concat("see what `ssh ", destination, " ddplaunch --version` says"));
  }
  if (contains(said, "Host key verification failed")) {
    return refusal(1, concat("ssh does not trust the host key of ", destination), said,
                   concat("run `ssh ", destination, "` once, and check the key"));
  }
  if (contains(said, "Permission denied (") || contains(said, "Too many authentication failures")) {
    return refusal(1, concat("cannot log in to ", destination), said,
                   concat("make `ssh ", destination, " true` work without a question, as with ssh-copy-id or ssh-add"));
  }
  return refusal(1, concat("cannot reach ", destination, " over ssh"), said,
                 concat("check the name, and see what `ssh -v ", destination, " true` says"));
}

Ending explain_lost_connection(const std::string& destination, std::string_view why, std::string_view said) {
  const auto text = concat("job failed: lost the connection to ", destination, ": ", why, quoted(said));
  return {1, {.text = printable(text), .is_cause = true}};
}

Ending explain_other_version(const std::string& destination, std::string_view theirs, std::string_view ours) {
  return refusal(kExitBadUsage, concat(destination, " has ddplaunch ", theirs, ", but this is ", ours), "",
                 "install the same version on every host");
}

}  // namespace ddp::launcher::ssh
