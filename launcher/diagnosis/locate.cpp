#include "launcher/diagnosis/view.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

/// A library's file that tells what a thread inside it is doing.
struct Landmark {
  std::string_view file;
  std::string_view name;  // Empty for that of the function.
  bool waits_for_peers;
};

constexpr std::string_view kDataLoaderFile = "/torch/utils/data/dataloader.py";

constexpr auto kLandmarks = std::to_array<Landmark>({
    {"/torch/distributed/distributed_c10d.py", "", true},
    {"/torch/distributed/rendezvous.py", "the rendezvous", true},
    {"/torch/distributed/rpc/", "an RPC call", true},
    {kDataLoaderFile, "in the DataLoader", false},
    {"/torch/serialization.py", "in torch.save or torch.load", false},
    {"/torch/autograd/", "backward", true},
    {"/torch/nn/parallel/distributed.py", "DistributedDataParallel", true},
    {"<frozen importlib", "in an import", false},
});

bool is_library(const Frame& frame) {
  return frame.file.starts_with("<frozen ") || contains(frame.file, "/lib/python3") ||
         contains(frame.file, "/lib64/python3") || contains(frame.file, "-packages/");
}

bool is_debugger(const Frame& frame) {
  return frame.function == "interaction" ? contains(frame.file, "db") : frame.function == "do_wait_suspend";
}

bool is_data_loader(const Frame& frame) { return frame.file.ends_with(kDataLoaderFile); }

bool starts_a_child(const Frame& frame) {
  return frame.function == "_bootstrap" && frame.file.ends_with("/multiprocessing/process.py");
}

std::string brief(const Frame& frame) {
  return fmt::format("{}:{} in {}", base_name(frame.file), frame.line, frame.function);
}

void locate_python(const std::vector<Frame>& stack, RankView& view) {
  for (const auto& frame : stack)
    view.stack.push_back(fmt::format("{}:{} in {}", frame.file, frame.line, frame.function));
  if (std::ranges::any_of(stack, is_debugger)) view.state = RankState::debugger;
  view.spawned = std::ranges::any_of(stack, starts_a_child);
  view.loading = std::ranges::any_of(stack, is_data_loader);

  // Of a program that is all installed, the place is the last frame outside PyTorch and Python's own library.
  auto own = std::ranges::find_if_not(stack, is_library);
  if (own == stack.end()) {
    own = std::ranges::find_if(stack, [](const Frame& frame) {
      return contains(frame.file, "-packages/") && !contains(frame.file, "/torch/");
    });
  }
  view.place = brief(own == stack.end() ? stack.front() : *own);
  if (stack.back().function == "_shutdown") view.inside = "past the program's end, waiting for its threads";
  if (own == stack.begin() || !view.inside.empty()) return;

  const std::span called(stack.begin(), own);
  for (const auto& [file, name, waits_for_peers] : kLandmarks) {
    const auto outermost = std::find_if(called.rbegin(), called.rend(),
                                        [part = file](const Frame& frame) { return contains(frame.file, part); });
    // DistributedDataParallel also calls the model, which waits for nobody.
    if (outermost == called.rend() || (name == "DistributedDataParallel" && !contains(stack.front().file, file)))
      continue;
    (waits_for_peers ? view.waiting_in : view.inside) = name.empty() ? outermost->function : std::string(name);
    return;
  }
  if (own != stack.end()) view.inside = "inside " + brief(stack.front());
}

void locate_call(const PostedCall& call, RankView& view) {
  const auto name = fmt::format("{}{}", call.operation, call.sequence != 0 ? fmt::format(" #{}", call.sequence) : "");
  view.place = fmt::format("{}{}:{}", call.waiting ? "" : "after ", call.file, call.line);
  if (call.waiting) {
    view.waiting_in = name;
  } else {
    view.inside = fmt::format("its last call being {}", name);
  }
}

RankState state_of(char letter) {
  switch (letter) {
    case 'R': return RankState::running;
    case 'D': return RankState::blocked;
    case 'T': return RankState::stopped;
    case 't': return RankState::debugger;
    default: return RankState::sleeping;
  }
}

}  // namespace

void locate(const RankSample& sample, RankView& view) {
  view.state = state_of(sample.state);
  view.place = sample.name;
  view.waiting_in = view.inside = {};
  view.stack.clear();
  view.spawned = false;
  view.loading = false;
  const auto& python = sample.python;
  if (sample.call && (sample.call->waiting || !python)) {
    locate_call(*sample.call, view);
  } else if (python && !python->stack.empty()) {
    locate_python(python->stack, view);
  } else if (python && python->exiting) {
    view.inside = "shutting down";
  } else if (sample.state == 'R') {
    view.inside = "using the CPU";
  } else if (sample.state == 'S' || sample.state == 'D') {
    view.inside =
        fmt::format("in system call{}{}", sample.kernel_function.empty() ? "" : " code ", sample.kernel_function);
  }
  if (python && python->raised && view.state != RankState::debugger) view.state = RankState::raised;
}

}  // namespace ddp::launcher
