#pragma once

// The looks at this machine that planning needs. The functions block, briefly, and may start threads.

#include "base/io/background.hpp"
#include "launcher/plan/interfaces.hpp"
#include "launcher/plan/node_plan.hpp"

namespace ddp::launcher {

using NoticeSink = std::function<void(const Notice&)>;

/// Asks NVML, and says so if that is slow. Throws LaunchError if it never answers, or if one of the
/// spec's stop signals, which must be blocked or fatal, arrives first.
Machine survey_machine(const JobSpec& spec, const NoticeSink& tell);

/// For a job of one node, the endpoint's host becomes a numeric address of this machine:
/// the one that the user named, or else loopback. A --local-addr that is a name is resolved likewise.
void resolve_own_addresses(JobSpec& spec, const NoticeSink& tell);

/// The looks in interfaces.hpp that block, for a loop. Each calls back within seconds.
class NetworkSurvey {
 public:
  NetworkSurvey(io::EventLoop& loop, const Environment& environment);

  /// They are read when first asked for, and from then on it calls back at once.
  void with_facts(std::function<void(const NetworkFacts&)> done);

  /// See test_default_networks.
  void test(const protocol::Welcome& offer, const std::string& own_address, const net::Address& coordinator,
            std::function<void(std::set<std::string>)> done);

 private:
  struct LastTest;

  const Environment& environment_;
  io::Background reading_;
  io::Background testing_;
  std::optional<NetworkFacts> facts_;
  std::vector<std::function<void(const NetworkFacts&)>> waiting_;
  std::shared_ptr<LastTest> last_test_;  // For the background alone.
};

}  // namespace ddp::launcher
