#include "launcher/events/final_message.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/unique_fd.hpp"

namespace ddp::launcher {
namespace {

constexpr std::string_view kGap = "...";
constexpr std::size_t kNarrowest = 120;

std::string cut(const std::string& line, std::size_t width) {
  if (line.size() <= width) return line;
  return fmt::format("{}{}", clip_utf8(line, width - std::min(width, kGap.size())), kGap);
}

std::string cut_all(const std::vector<std::string>& lines, std::size_t width) {
  std::string text;
  for (const auto& line : lines) text += cut(line, width) + '\n';
  return text;
}

}  // namespace

FinalMessage FinalMessage::refusal(std::string_view why, std::string_view host) {
  return {.text = printable(fmt::format("error: {}{}{}", host, host.empty() ? "" : ": ", why)), .is_cause = true};
}

std::string encode(const FinalMessage& final_message) {
  return fmt::format("{}{}{}", static_cast<int>(final_message.level), final_message.is_cause ? '1' : '0',
                     final_message.text);
}

std::optional<FinalMessage> decode_final_message(std::string_view bytes) {
  const auto level = parse_integer<unsigned>(bytes.substr(0, 1));
  if (bytes.size() < 2 || !level || *level > static_cast<unsigned>(Verbosity::error)) return std::nullopt;
  return FinalMessage{static_cast<Verbosity>(*level), printable(std::string(bytes.substr(2))), bytes[1] == '1'};
}

void hand_over(const FinalMessage& final_message, int fd) {
  const auto bytes = encode(final_message);
  std::ignore = ::pwrite(fd, bytes.data(), bytes.size(), 0);  // Its reader makes do with the exit status.
}

std::string abridge(std::string_view text, std::size_t limit) {
  auto lines = split(text, '\n');
  if (cut_all(lines, kNarrowest).size() > limit) {
    const auto kept = static_cast<std::ptrdiff_t>(limit / (kNarrowest + 1) / 2);
    if (kept < 2) return cut(lines.front(), limit - 1) + '\n';
    lines[static_cast<std::size_t>(kept) - 1] = kGap;
    lines.erase(lines.begin() + kept, lines.end() - kept);
  }
  auto width = limit;
  while (cut_all(lines, width).size() > limit) width = std::max(width - width / 32, kNarrowest);
  return cut_all(lines, width);
}

std::optional<std::string> write_termination_log(const std::string& path, std::string_view text) {
  const auto bytes = abridge(text, kTerminationLogLimit);
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC, DEFFILEMODE));
  if (file && ::write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes)) return std::nullopt;
  return fmt::format("cannot write the termination log, {}: {}", path, error_text(errno));
}

}  // namespace ddp::launcher
