#pragma once

#include "base/io/background.hpp"
#include "launcher/plan/interfaces.hpp"

namespace ddp::launcher {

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
