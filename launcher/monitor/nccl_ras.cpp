#include "launcher/monitor/nccl_ras.hpp"

#include <system_error>

#include "base/net/socket.hpp"
#include "base/text.hpp"

namespace ddp::launcher {

constexpr std::uint16_t kDefaultPort = 28028;
constexpr Duration kRasTimeout = 4s;
constexpr std::string_view kRequest = "timeout 1\nstatus\n";  // RAS allows a few seconds on top of its timeout.
constexpr std::size_t kLongestReport = std::size_t{64} * 1024;
constexpr std::size_t kMostLines = 8;

std::uint16_t nccl_ras_port(const Environment& environment) {
  const auto address = environment.get("NCCL_RAS_ADDR").value_or("");
  return parse_integer<std::uint16_t>(address.substr(address.rfind(':') + 1)).value_or(kDefaultPort);
}

std::string ask_nccl_ras(const net::Address& address) {
  try {
    return net::exchange(net::begin_connect(address).get(), kRequest, kLongestReport, Clock::now() + kRasTimeout);
  } catch (const std::system_error&) {
    return {};
  }
}

std::vector<std::string> summarise_nccl_ras(std::string_view report) {
  const auto start = report.find("\nErrors\n");
  if (start == std::string_view::npos) return {};
  std::vector<std::string> lines;
  for (auto& line : split(report.substr(start), '\n')) {
    const bool says_something =
        line.find_first_not_of("= ") != std::string::npos && line != "Errors" && line != "Warnings";
    if (says_something && lines.size() < kMostLines) lines.push_back(std::move(line));
  }
  if (lines.empty()) lines.emplace_back("no errors or warnings");
  return lines;
}

}  // namespace ddp::launcher
