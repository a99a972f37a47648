#include "launcher/plan/network_survey.hpp"

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kSurveyTimeout = 5s;
constexpr Duration kTestLasts = 10s;

}  // namespace

/// A node whose timeouts are shorter than a test calls again and again, and must get through with an earlier answer.
struct NetworkSurvey::LastTest {
  std::string route;
  TimePoint expires;
  std::set<std::string> failed;
};

NetworkSurvey::NetworkSurvey(io::EventLoop& loop, const Environment& environment)
    : environment_(environment), reading_(loop), testing_(loop), last_test_(std::make_shared<LastTest>()) {}

void NetworkSurvey::with_facts(std::function<void(const NetworkFacts&)> done) {
  if (facts_) return done(*facts_);
  waiting_.push_back(std::move(done));
  if (reading_.awaited()) return;
  reading_.run([environment = environment_] { return read_network_facts(environment); }, kSurveyTimeout,
               [this](std::optional<NetworkFacts> facts) {
                 facts_ = facts ? std::move(*facts) : NetworkFacts{.interfaces = net::interface_addresses()};
                 for (const auto& callback : std::exchange(waiting_, {})) callback(*facts_);
               });
}

void NetworkSurvey::test(const protocol::Welcome& offer, const std::string& own_address,
                         const net::Address& coordinator, std::function<void(std::set<std::string>)> done) {
  auto route = fmt::format("{} {}", own_address, coordinator.text());
  for (const auto& [library, address] : offer.networks) route += fmt::format(" {} {}", library, address);
  with_facts([this, offer, own_address, coordinator, route, done = std::move(done)](const NetworkFacts& facts) {
    const auto try_them = [=, last = last_test_, environment = environment_] {
      if (last->route == route && Clock::now() < last->expires) return last->failed;
      last->failed = test_default_networks(offer, own_address, coordinator, facts, environment);
      last->route = route;
      last->expires = Clock::now() + kTestLasts;
      return last->failed;
    };
    // Without an answer, the libraries are pointed at the network that is known to work.
    testing_.run(try_them, kSurveyTimeout, [done](const std::optional<std::set<std::string>>& failed) {
      done(failed.value_or(std::set<std::string>{"Gloo", "NCCL"}));
    });
  });
}

}  // namespace ddp::launcher
