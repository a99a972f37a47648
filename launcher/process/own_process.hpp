#pragma once

// What a long-lived ddplaunch does to its own process.

#include <string>

namespace ddp::launcher {

/// Fills descriptors 0 to 2, lest a socket be written to as stdout, and makes failed writes errors, not signals.
/// It comes before any thread.
void prepare_process();

/// Its pid as /proc has it, which may be that of an outer namespace. After prepare_process() it makes no system call.
const std::string& own_name_in_proc();

/// To the hard limit, for the store's clients and the agents.
void raise_descriptor_limit();

/// For the last moment of a process whose log files are on a stalled file system. Its exit would wait, even past
/// SIGKILL, for them to close. This leaves that wait to a child, which keeps nothing else open and ends with it.
void leave_closing_to_a_child();

}  // namespace ddp::launcher
