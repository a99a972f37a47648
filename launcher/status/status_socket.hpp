#pragma once

// Both ends of `ddplaunch status` and `restart`. Every launcher listens on an abstract Unix socket with its user's id
// in the name, so there is no file to leave behind. Each end refuses the other unless it has the same user.
//
// The launcher sends a line with a nonce, or an empty one if its job has no secret. The client answers with a line of
// its request and, for a nonce, its own and a proof. The reply is a line with the launcher's proof, and then JSON.

#include "launcher/status/request_server.hpp"
#include "launcher/status/servers.hpp"
#include "rendezvous/transport/secret.hpp"

namespace ddp::launcher {

/// Null if there is no descriptor to be had.
std::unique_ptr<RequestServer> serve_status(io::EventLoop& loop, StatusSource source,
                                            const std::optional<transport::Secret>& secret);

/// The sockets of this user's launchers.
std::vector<std::string> find_launchers();

enum class StatusRequest { outline, status, stacks, profile, restart };

struct StatusAnswer {
  std::optional<JobView> job;   ///< Nothing if the launcher has gone, is another user's, or does not answer.
  bool secrets_differ = false;  ///< One end has none, or another.
};

/// Blocks for some seconds at most.
StatusAnswer ask_launcher(const std::string& socket, StatusRequest request,
                          const std::optional<transport::Secret>& secret);

/// The pid in a socket's name, as its launcher sees it.
int launcher_pid(const std::string& socket);

}  // namespace ddp::launcher
