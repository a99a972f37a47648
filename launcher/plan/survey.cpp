#include "launcher/plan/survey.hpp"

#include <algorithm>

#include "base/net/resolve.hpp"
#include "base/thread.hpp"
#include "launcher/plan/resources.hpp"
#include "launcher/process/signals.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kLookupTimeout = 3s;
constexpr Duration kSlowDriver = 3s;
constexpr Duration kDriverTimeout = 120s;  // Without persistence mode, eight GPUs can take most of a minute.
constexpr Duration kSignalCheck = 100ms;

gpu::Inventory await_inventory(const JobSpec& spec, const NoticeSink& tell) {
  const auto answer = std::make_shared<gpu::Inventory>();
  Thread query([answer] { *answer = gpu::query_nvml(); });
  for (auto waited = kSignalCheck; !query.join(Clock::now() + kSignalCheck); waited += kSignalCheck) {
    if (const int signal = pending_signal(spec.stop_signals); signal != 0) {
      const auto verdict = protocol::Verdict::stopped_by(signal);
      throw LaunchError(verdict.exit_status, "{} while waiting for the NVIDIA driver", verdict.reason);
    }
    if (waited == kSlowDriver) tell(Notice::waiting("waiting for the NVIDIA driver to list the GPUs"));
    if (waited >= kDriverTimeout) {
      throw LaunchError(1, "the NVIDIA driver did not answer within {}; see whether nvidia-smi does",
                        format_duration(kDriverTimeout));
    }
  }
  return *answer;
}

/// One of this machine's addresses that `name` leads to, IPv4 if there is one.
std::optional<net::Address> own_address_named(const std::string& name) {
  auto addresses = net::resolve(name == "localhost" ? "127.0.0.1" : name, Clock::now() + kLookupTimeout).addresses;
  std::erase_if(addresses,
                [](const net::Address& address) { return address.is_wildcard() || !net::is_local(address); });
  std::ranges::stable_partition(addresses, [](const net::Address& address) { return address.family() == AF_INET; });
  return addresses.empty() ? std::nullopt : std::optional(addresses.front());
}

constexpr Duration kSurveyTimeout = 5s;
constexpr Duration kTestLasts = 10s;

}  // namespace

Machine survey_machine(const JobSpec& spec, const NoticeSink& tell) {
  return {.inventory = await_inventory(spec, tell), .cpus = allowed_cpus(), .cpu_quota = [] { return cpu_quota(); }};
}

void resolve_own_addresses(JobSpec& spec, const NoticeSink& tell) {
  if (spec.rules.max_nodes == 1) {
    auto& host = spec.endpoint.host;
    const auto own = own_address_named(host);
    if (!own)
      tell(Notice::warning("{} is not an address of this machine; the job has one node, so it uses loopback", host));
    host = own ? own->host() : "127.0.0.1";
    return;
  }
  // A number is taken at its word, since it may be a gateway's.
  auto& chosen = spec.node.chosen_address;
  if (chosen.empty()) return;
  if (const auto numeric = net::Address::parse(chosen)) {
    chosen = numeric->host();
    return;
  }
  const auto own = own_address_named(chosen);
  if (!own) return;  // Other nodes may know the name better than this one does.
  if (own->is_loopback() && chosen != "localhost") {
    tell(Notice::warning(
        "--local-addr {} resolves to loopback here, so the address of the connection to the coordinator is used",
        chosen));
    chosen.clear();
  } else {
    chosen = own->host();
  }
}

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
