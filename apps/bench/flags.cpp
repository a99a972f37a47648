#include "flags.hpp"

#include <getopt.h>

#include <algorithm>

#include "base/text.hpp"

namespace bench {
namespace {

[[noreturn]] void refuse(std::string_view flag, std::string_view value, std::string_view expected) {
  throw std::invalid_argument(fmt::format("--{} wants {}, not '{}'", flag, expected, value));
}

std::vector<std::string> collective_names() {
  std::vector<std::string> names;
  for (const auto& collective : collectives()) names.emplace_back(collective.name);
  return names;
}

std::vector<std::string> type_names() {
  std::vector<std::string> names;
  for (int type = 0; type <= static_cast<int>(ddp::DataType::float8_e5m2); ++type) {
    names.emplace_back(to_string(static_cast<ddp::DataType>(type)));
  }
  return names;
}

std::size_t choose(std::string_view flag, std::string_view value, const std::vector<std::string>& names) {
  const auto found = std::find(names.begin(), names.end(), ddp::trim(value));
  if (found == names.end()) refuse(flag, value, "one of " + ddp::join(names, ", "));
  return static_cast<std::size_t>(found - names.begin());
}

std::size_t parse_count(std::string_view flag, std::string_view value, std::size_t least) {
  const auto count = ddp::parse_integer<std::uint32_t>(value);
  if (!count || *count < least) refuse(flag, value, fmt::format("a whole number from {} up", least));
  return *count;
}

std::size_t parse_bytes(std::string_view flag, std::string_view value) {
  const auto digits = std::min(value.find_first_not_of("0123456789"), value.size());
  const auto number = ddp::parse_integer<std::size_t>(value.substr(0, digits));
  const auto unit = ddp::to_lower(value.substr(digits));
  int shift = 0;
  for (const std::string prefix : {"", "k", "m", "g"}) {
    const bool matches = unit == prefix || unit == prefix + "b" || unit == prefix + "ib";
    if (matches && number > 0U && *number <= (std::size_t{1} << (40 - shift))) return *number << shift;
    shift += 10;
  }
  refuse(flag, value, "a size from 1 to 1024G, such as 4, 64K or 1G");
}

}  // namespace

std::string usage() {
  return fmt::format(
      "Usage: ddplaunch --nproc-per-node N ddp-bench [flags]\n"
      "Times the collectives over a range of sizes, and checks their results.\n"
      "  --collectives A,B  all by default: {}\n"
      "  --min-bytes SIZE   the first size (default 4); K, M and G are powers of 1024\n"
      "  --max-bytes SIZE   the limit (default 64M)\n"
      "  --factor N         from one size to the next (default 4)\n"
      "  --type TYPE        float32 by default: {}\n"
      "  --memory KIND      host (default) or device\n"
      "  --iterations N     timed calls per size (default: about 0.1 s of them)\n"
      "  --beside-nccl      also time bare NCCL calls, and give the library's overhead\n"
      "  --json             print JSON in place of the table\n",
      ddp::join(collective_names(), ", "), ddp::join(type_names(), ", "));
}

Flags parse_flags(int argc, char** argv) {
  const option options[] = {{"collectives", required_argument, nullptr, 'c'},
                            {"min-bytes", required_argument, nullptr, 'b'},
                            {"max-bytes", required_argument, nullptr, 'e'},
                            {"factor", required_argument, nullptr, 'f'},
                            {"type", required_argument, nullptr, 't'},
                            {"memory", required_argument, nullptr, 'm'},
                            {"iterations", required_argument, nullptr, 'n'},
                            {"beside-nccl", no_argument, nullptr, 'N'},
                            {"json", no_argument, nullptr, 'j'},
                            {"help", no_argument, nullptr, 'h'},
                            {}};
  Flags flags;
  std::optional<std::size_t> min_bytes;
  std::optional<std::size_t> max_bytes;
  while (true) {
    int index = 0;
    const int code = ::getopt_long(argc, argv, ":h", options, &index);
    if (code == -1) break;
    const std::string_view flag = options[index].name;
    switch (code) {
      case 'c':
        for (const auto& name : ddp::split(*optarg == '\0' ? " " : optarg, ',')) {
          flags.collectives.push_back(&collectives()[choose(flag, name, collective_names())]);
        }
        break;
      case 'b': min_bytes = parse_bytes(flag, optarg); break;
      case 'e': max_bytes = parse_bytes(flag, optarg); break;
      case 'f': flags.factor = parse_count(flag, optarg, 2); break;
      case 't': flags.type = static_cast<ddp::DataType>(choose(flag, optarg, type_names())); break;
      case 'm': flags.memory = static_cast<ddp::Memory>(choose(flag, optarg, {"host", "device"})); break;
      case 'n': flags.iterations = parse_count(flag, optarg, 1); break;
      case 'N': flags.beside_nccl = true; break;
      case 'j': flags.json = true; break;
      case 'h': flags.help = true; break;
      case ':': throw std::invalid_argument(fmt::format("{} needs a value", argv[optind - 1]));
      default: throw std::invalid_argument(fmt::format("unknown flag '{}'", argv[optind - 1]));
    }
  }
  if (optind < argc) throw std::invalid_argument(fmt::format("unexpected argument '{}'", argv[optind]));
  flags.max_bytes = max_bytes.value_or(std::max(flags.max_bytes, min_bytes.value_or(0)));
  flags.min_bytes = min_bytes.value_or(std::min(flags.min_bytes, flags.max_bytes));
  if (flags.min_bytes > flags.max_bytes) throw std::invalid_argument("--min-bytes is above --max-bytes");
  if (flags.beside_nccl && (flags.memory != ddp::Memory::device || flags.type != ddp::DataType::float32))
    throw std::invalid_argument("--beside-nccl needs --memory device, and the type float32");
  if (flags.collectives.empty()) {
    for (const auto& collective : collectives()) flags.collectives.push_back(&collective);
  }
  return flags;
}

}  // namespace bench
