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

constexpr auto kLandmarks = std::to_array<Landmark>({
    {"/torch/distributed/distributed_c10d.py", "", true},
    {"/torch/distributed/rendezvous.py", "the rendezvous", true},
    {"/torch/distributed/rpc/", "an RPC call", true},
    {"/torch/utils/data/dataloader.py", "in the DataLoader", false},
    {"/torch/serialization.py", "in torch.save or torch.load", false},
    {"/torch/autograd/", "backward", true},
    {"/torch/nn/parallel/distributed.py", "DistributedDataParallel", true},
    {"<frozen importlib", "in an import", false},
});

/// pdb and those built on it, or debugpy.
bool is_debugger(const Frame& frame) {
  const bool is_pdb =
      frame.function == "interaction" &&
      (frame.file.ends_with("/pdb.py") || frame.file.ends_with("/pdbpp.py") || frame.file.ends_with("/debugger.py"));
  return (is_pdb && is_library(frame.file)) || (frame.function == "do_wait_suspend" && contains(frame.file, "pydevd"));
}

bool starts_a_child(const Frame& frame) {
  return frame.function == "_bootstrap" && frame.file.ends_with("/multiprocessing/process.py");
}

bool is_launcher(const Frame& frame) { return frame.file.ends_with("/torch/distributed/launcher/api.py"); }

bool awaits_a_pool(const Frame& frame) {
  return contains(frame.file, "/multiprocess") || contains(frame.file, "/concurrent/futures/");
}

/// Where a child is in code of the user's. A forked one's stack goes on with its parent's frames.
const Frame* place_of(const ChildSample& child) {
  const auto end = std::ranges::find_if(child.stack, starts_a_child);
  return own_frame({child.stack.begin(), end});
}

void follow_to_child(const RankSample& sample, RankView& view) {
  const auto& stack = sample.python->stack;
  const auto called = std::span(stack.begin(), std::ranges::find_if_not(stack, is_library, &Frame::file));
  const bool awaits_loader = std::ranges::any_of(called, is_data_loader);
  const bool awaits_pool = std::ranges::any_of(called, awaits_a_pool);
  for (const ChildSample& child : sample.children) {
    const bool is_loader = std::ranges::count(child.stack, "_worker_loop", &Frame::function) != 0;
    const bool is_of_pool = !is_loader && std::ranges::any_of(child.stack, starts_a_child);
    if (!(awaits_loader ? is_loader : awaits_pool ? is_of_pool : sample.awaits_child && !is_loader)) continue;
    const Frame* place = place_of(child);
    if (place == nullptr && (!child.stack.empty() || child.is_shell)) continue;
    view.blocker = Blocker::child;
    view.blocked_on = place == nullptr ? fmt::format("`{}`", child.command)
                                       : fmt::format("its {} at {}", is_loader ? "worker" : "child", place->brief());
    if (place != nullptr) return;
  }
}

/// Empty if the rank runs none.
std::string nested_launcher_of(const RankSample& sample) {
  if (sample.python && std::ranges::any_of(sample.python->stack, is_launcher)) return "torchrun";
  for (const ChildSample& child : sample.children) {
    if (std::ranges::any_of(child.stack, is_launcher)) return "torchrun";
    if (child.command == "ddp-keeper") return "ddplaunch";
  }
  return {};
}

void find_blocker(const RankSample& sample, RankView& view) {
  const auto& python = sample.python;
  const auto lock = python && !python->lock_file.empty() ? python->lock_file : sample.locked_file;
  if (sample.reads_stdin || (python && python->prompting)) {
    view.blocker = sample.stdin_is_terminal ? Blocker::terminal : Blocker::input;
  } else if (!lock.empty()) {
    view.blocker = Blocker::lock;
    view.blocked_on = lock;
  } else if (auto launcher = nested_launcher_of(sample); !launcher.empty()) {
    view.blocker = Blocker::launcher;
    view.blocked_on = std::move(launcher);
  } else if (python) {
    follow_to_child(sample, view);
  }
}

void locate_python(const std::vector<Frame>& stack, RankView& view) {
  for (const auto& frame : stack)
    view.stack.push_back(fmt::format("{}:{} in {}", frame.file, frame.line, frame.function));
  if (std::ranges::any_of(stack, is_debugger)) view.state = RankState::debugger;
  view.spawned = std::ranges::any_of(stack, starts_a_child);
  view.in_loader = std::ranges::any_of(stack, is_data_loader);

  const Frame* found = own_frame(stack);
  const auto own = found == nullptr ? stack.end() : stack.begin() + (found - stack.data());
  view.place = (found == nullptr ? stack.front() : *found).brief();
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
  if (own != stack.end()) view.inside = "inside " + stack.front().brief();
}

void locate_call(const PostedCall& call, RankView& view) {
  const auto name = fmt::format("{}{}{}", call.operation, call.sequence != 0 ? fmt::format(" #{}", call.sequence) : "",
                                call.group.empty() ? "" : " of " + call.group);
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
  view.in_loader = false;
  view.blocker = Blocker::none;
  view.blocked_on = view.handling = {};
  find_blocker(sample, view);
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
  // Libraries catch exceptions of their own all the time.
  if (const Frame* origin = python ? own_frame(python->handling_stack) : nullptr; origin && !is_library(origin->file))
    view.handling = fmt::format("{}, at {}", python->handling, origin->brief());
  if (python && python->raised && view.state != RankState::debugger) view.state = RankState::raised;
}

}  // namespace ddp::launcher
