#include "launcher/process/warm_process.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <system_error>

#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "launcher/process/keeper_channel.hpp"

namespace ddp::launcher {

constexpr std::size_t kLongestPid = 10;

WarmProcess::WarmProcess(const Command& command, std::array<int, 3> stdio, UniqueFd control)
    : pid_(spawn(command, stdio)), environment_(command.environment), control_(std::move(control)) {}

std::vector<pid_t> WarmProcess::fork_workers(std::vector<Order> orders, TimePoint deadline) const {
  std::vector<UniqueFd> gates;
  gates.reserve(orders.size());
  for (Order& order : orders) gates.push_back(send_order(order, &order == &orders.back()));

  // A line ends only when its worker has become our child. That then waits for one byte.
  std::vector<pid_t> pids;
  for (const auto& gate : gates) {
    const auto pid = parse_integer<pid_t>(net::read_line(gate.get(), kLongestPid, deadline).value_or(""));
    if (!pid) throw std::system_error(Clock::now() < deadline ? ECONNRESET : ETIMEDOUT, std::generic_category());
    pids.push_back(*pid);
  }
  // If this fails, the worker has died, and is reaped like any other.
  for (const auto& gate : gates) ::send(gate.get(), "g", 1, MSG_NOSIGNAL);
  return pids;
}

UniqueFd WarmProcess::send_order(Order& order, bool is_last) const {
  // Only the differences, so that what a module has set stays set. The process has put its PYTHONPATH right itself.
  std::erase_if(order.command.environment, [this](const std::string& variable) {
    return variable.starts_with("PYTHONPATH=") || std::ranges::count(environment_, variable) != 0;
  });
  const auto packed = pack_command(order.command);
  auto [gate, workers_end] = net::socket_pair(SOCK_STREAM);
  const std::array files = {workers_end.get(), packed.get(), order.stdio[0], order.stdio[1], order.stdio[2]};
  if (net::send_with_descriptors(control_.get(), is_last ? "." : "+", files) < 0) throw_errno();
  return std::move(gate);
}

}  // namespace ddp::launcher
