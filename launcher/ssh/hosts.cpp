#include "launcher/ssh/hosts.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/net/address.hpp"
#include "base/scheduler/host_list.hpp"
#include "base/text.hpp"
#include "launcher/spec/launch_error.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher::ssh {
namespace {

using protocol::kMaxWorkersPerNode;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kScheme = "ssh://";
constexpr std::string_view kForms = "write HOST, HOST:N or HOST slots=N";
constexpr std::size_t kLongestQuote = 80;
constexpr int kSshPort = 22;
constexpr int kLikelyPortsFrom = 1000;

/// ssh puts names into a ProxyCommand's shell line, so they are held to what real ones consist of.
bool is_plain(std::string_view name, std::string_view also) {
  const auto marks = fmt::format("._-+{}", also);
  return !name.empty() && std::ranges::all_of(name, [&](char each) {
    return std::isalnum(static_cast<unsigned char>(each)) != 0 || marks.find(each) != std::string::npos;
  });
}

bool is_ipv6(const std::string& host) {
  return contains(host, ":") && is_plain(host, ":%") && net::Address::parse(host.substr(0, host.find('%')));
}

/// Blanks around an equals sign do not part words.
std::vector<std::string> words_of(std::string entry) {
  std::ranges::replace(entry, '\t', ' ');
  std::vector<std::string> words;
  for (const auto& word : split(entry, ' ')) {
    if (word.empty()) continue;
    if (!words.empty() && (word.starts_with('=') || words.back().ends_with('='))) {
      words.back() += word;
    } else {
      words.push_back(word);
    }
  }
  return words;
}

class EntryReader {
 public:
  EntryReader(std::string_view entry, std::string place) : entry_(entry), place_(std::move(place)) {}

  std::vector<Host> read() {
    const auto words = words_of(entry_);
    const auto destinations = read_destinations(words.front());
    for (std::size_t index = 1; index < words.size(); ++index) read_attribute(words[index]);
    if (!slots_) slots_ = max_slots_;
    if (max_slots_ && slots_ > max_slots_) reject("has more slots than its max_slots");
    std::vector<Host> hosts;
    hosts.reserve(destinations.size());
    for (const auto& destination : destinations) hosts.push_back({destination, slots_, max_slots_});
    return hosts;
  }

  [[noreturn]] void reject(std::string_view why) const {
    const auto shown = entry_.size() > kLongestQuote ? entry_.substr(0, kLongestQuote) + "..." : entry_;
    throw LaunchError("{}", printable(fmt::format("{}: '{}' {}", place_, shown, why)));
  }

 private:
  std::vector<std::string> read_destinations(std::string_view word) {
    const bool is_uri = word.starts_with(kScheme);
    if (is_uri) word.remove_prefix(kScheme.size());
    const std::string user(word.substr(0, word.rfind('@') + 1));
    const auto [host, number] = part_at_colon(std::string(word.substr(user.size())));
    if (user.starts_with('-') || host.starts_with('-')) reject("starts with '-', which ssh would take for an option");
    if (!user.empty() && !is_plain(user.substr(0, user.size() - 1), "@"))
      reject("has no plain user name before its '@'; set User in your ssh configuration instead");

    if (number && is_uri && parse_integer<std::uint16_t>(*number).value_or(0) == 0) reject("has no valid port");
    if (number && !is_uri) read_count_after_colon(*number);
    std::vector<std::string> destinations;
    for (const auto& name : expand(host)) {
      destinations.push_back(
          number && is_uri
              ? fmt::format("{}{}{}", kScheme, user, net::host_and_port(name, *parse_integer<std::uint16_t>(*number)))
              : user + name);
    }
    return destinations;
  }

  std::pair<std::string, std::optional<std::string>> part_at_colon(const std::string& text) const {
    if (is_ipv6(text)) return {text, std::nullopt};
    const bool bracketed = text.starts_with('[');
    const auto colon = text.find(':', bracketed ? text.find(']') : 0);
    auto host = text.substr(0, colon);
    if (bracketed && host.ends_with(']') && is_ipv6(host.substr(1, host.size() - 2)))
      host = host.substr(1, host.size() - 2);
    return {host, colon == std::string::npos ? std::nullopt : std::optional(text.substr(colon + 1))};
  }

  std::vector<std::string> expand(const std::string& host) const {
    if (is_ipv6(host)) return {host};
    const bool is_range = contains(host, "[") && host.find(',') > host.find('[');
    const auto names = is_range ? expand_host_list(host) : std::vector{host};
    const auto is_name = [](const std::string& name) {
      return is_plain(name, "") && !name.starts_with('-') && !parse_integer<long long>(name);
    };
    if (!names || names->empty() || !std::ranges::all_of(*names, is_name)) {
      const bool is_ascii = std::ranges::all_of(host, [](unsigned char each) { return each < 0x80; });
      reject(is_ascii ? fmt::format("does not start with a host's name or address; {}", kForms)
                      : "has a character that is not ASCII, perhaps an invisible one; type the entry again");
    }
    return *names;
  }

  void read_count_after_colon(const std::string& text) {
    const int number = parse_integer<int>(text).value_or(0);
    if (number == kSshPort || number >= kLikelyPortsFrom) {
      reject(fmt::format("could mean a port or a number of workers; write ssh://HOST:{} or HOST slots={}", number,
                         number));
    }
    set(slots_, text);
  }

  void read_attribute(const std::string& word) {
    const auto equals = word.find('=');
    if (equals == std::string::npos && parse_integer<long long>(word)) return set(slots_, word);
    const auto key = equals == std::string::npos ? "" : to_lower(word.substr(0, equals));
    if (key == "slots") return set(slots_, word.substr(equals + 1));
    if (key == "max_slots" || key == "max-slots") return set(max_slots_, word.substr(equals + 1));
    if (key == "port") reject("has a port; write ssh://HOST:PORT, or set Port in your ssh configuration");
    reject(fmt::format("has more than a host and its count; {}", kForms));
  }

  void set(std::optional<int>& count, std::string_view text) const {
    if (count) reject("gives its count twice");
    count = parse_integer<int>(text);
    if (!count || *count < 1 || *count > kMaxWorkersPerNode)
      reject(fmt::format("has a count of workers that is not a whole number from 1 to {}", kMaxWorkersPerNode));
  }

  std::string entry_;
  std::string place_;
  std::optional<int> slots_;
  std::optional<int> max_slots_;
};

class HostTable {
 public:
  void add(std::string_view entry, std::string place) {
    if (trim(entry).empty()) return;
    EntryReader reader(trim(entry), std::move(place));
    for (const Host& host : reader.read()) {
      const auto [known, is_new] = index_.try_emplace(host.destination, hosts_.size());
      if (is_new) {
        hosts_.push_back(host);
        if (std::ssize(hosts_) > protocol::kMaxNodes) reader.reject("makes more hosts than a job can have");
        continue;
      }
      Host& first = hosts_[known->second];
      has_line_per_slot_ = has_line_per_slot_ || (!first.slots && !host.slots);
      first.slots = first.slots.value_or(1) + host.slots.value_or(1);
      first.max_slots = first.max_slots && host.max_slots
                            ? std::optional(std::min(*first.max_slots + *host.max_slots, kMaxWorkersPerNode))
                            : std::nullopt;
      if (first.slots > kMaxWorkersPerNode)
        reader.reject(fmt::format("makes more than {} workers", kMaxWorkersPerNode));
    }
  }

  std::vector<Host> take(std::string_view source) {
    if (hosts_.empty()) throw LaunchError("{} names no host; {}", source, kForms);
    for (Host& host : hosts_) {
      if (has_line_per_slot_ && !host.slots) host.slots = 1;
    }
    return std::move(hosts_);
  }

 private:
  std::vector<Host> hosts_;
  std::map<std::string, std::size_t> index_;
  bool has_line_per_slot_ = false;
};

}  // namespace

std::vector<Host> parse_host_list(std::string_view text, std::string_view source) {
  HostTable table;
  std::string entry;
  for (const auto& piece : split(text, ',')) {
    entry += piece;
    if (std::ranges::count(entry, '[') > std::ranges::count(entry, ']')) {
      entry += ',';  // Of a range, such as node[1,3].
    } else {
      table.add(std::exchange(entry, {}), std::string(source));
    }
  }
  table.add(entry.substr(0, entry.rfind(',')), std::string(source));
  return table.take(source);
}

std::vector<Host> parse_hostfile(std::string_view text, std::string_view path) {
  if (text.find('\0') != std::string_view::npos)
    throw LaunchError("{} is not plain text; if it is UTF-16, save it as UTF-8", path);
  HostTable table;
  for (int number = 1; !text.empty(); ++number) {
    if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());  // Files may have been joined.
    const auto line = text.substr(0, text.find_first_of("\r\n"));
    table.add(line.substr(0, line.find('#')), fmt::format("{}, line {}", path, number));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  }
  return table.take(path);
}

}  // namespace ddp::launcher::ssh
