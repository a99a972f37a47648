#include "launcher/diagnosis/frame.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ddp::launcher {

std::string Frame::brief() const { return fmt::format("{}:{} in {}", base_name(file), line, function); }

int FrameTable::number_of(const Frame& frame) {
  const auto [entry, is_new] = numbers_.try_emplace(frame, static_cast<int>(all_.size()));
  if (is_new) all_.push_back(frame);
  return entry->second;
}

std::optional<Frame> parse_frame(std::string_view line) {
  constexpr std::string_view kStart = "  File \"";
  constexpr std::string_view kLine = "\", line ";
  const auto file_end = line.rfind(kLine);
  const auto number_end = line.find(" in ", file_end);
  if (!line.starts_with(kStart) || number_end == std::string_view::npos || file_end < kStart.size() ||
      number_end < file_end + kLine.size())
    return std::nullopt;
  const auto number = line.substr(file_end + kLine.size(), number_end - file_end - kLine.size());
  return Frame{std::string(line.substr(kStart.size(), file_end - kStart.size())),
               parse_integer<int>(number).value_or(0), std::string(line.substr(number_end + 4))};
}

bool is_library(std::string_view file) {
  return file.starts_with('<') || contains(file, "/lib/python3") || contains(file, "/lib64/python3") ||
         contains(file, "-packages/");
}

bool is_data_loader(const Frame& frame) { return frame.file.ends_with("/torch/utils/data/dataloader.py"); }

const Frame* own_frame(std::span<const Frame> stack) {
  auto own = std::ranges::find_if_not(stack, is_library, &Frame::file);
  if (own == stack.end()) {
    own = std::ranges::find_if(stack, [](const Frame& frame) {
      return contains(frame.file, "-packages/") && !contains(frame.file, "/torch/") &&
             !contains(frame.file, "/multiprocess/");
    });
  }
  return own == stack.end() ? nullptr : &*own;
}

}  // namespace ddp::launcher
