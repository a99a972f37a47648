#pragma once

// What the head, which is the ddplaunch at the terminal, and a host's relay say to each other through ssh.
// Fields are counted bytes, so that arguments and variables need no quoting and need not be text.

#include <map>
#include <vector>

#include "base/environment.hpp"
#include "base/time.hpp"

namespace ddp::launcher::ssh {

/// Starts a relay's output, and is followed by its version and a newline. What comes before it is the login's own.
/// This stays the same in every release, so that a mismatch can be explained.
inline constexpr std::string_view kGreeting =
    "\x01"
    "ddplaunch relay ";

/// Bounds the times in frames, so that no deadline overflows.
inline constexpr long long kMostMilliseconds = std::chrono::years(10) / 1ms;

struct Frame {
  /// The comments list the fields.
  enum class Type : char {
    // From the head:
    ping = 'p',     ///< After how many milliseconds of silence the head counts as lost, before a job starts.
    listen = 'l',   ///< The host's name, a token, and a port or 0. Only to the first host.
    probe = 'b',    ///< This host's name, the first's, the token, then the fields of the offer.
    start = 's',    ///< A Request.
    forward = 'f',  ///< A signal after which the job goes on.
    stop = 't',     ///< A signal.
    kill = 'k',     ///< The signal of a second Ctrl-C.
    wind_up = 'w',  ///< The job is over on another host.
    input = 'i',    ///< Bytes for stdin, or none at its end. The next waits for `input_taken`.
    resize = 'z',   ///< The terminal's rows and columns.
    // From a relay:
    pong = 'P',
    offer = 'L',    ///< A port, then the host's addresses, best first.
    reached = 'B',  ///< The best of those that answered.
    out = 'O',      ///< Bytes.
    err = 'E',      ///< Bytes.
    input_taken = 'I',
    end = 'X',  ///< An exit status and an encoded FinalMessage.
  };

  Type type = Type::pong;
  std::vector<std::string> fields;

  /// Both throw std::runtime_error if there is no such field.
  const std::string& text(std::size_t index) const;
  long long number(std::size_t index, long long most) const;
};

std::string encode(const Frame& frame);

/// Takes the first frame off `bytes`, if it is whole. Throws std::runtime_error if it is no frame.
std::optional<Frame> take_frame(std::string_view& bytes);

/// All that a host needs to run its part.
struct Request {
  std::vector<std::string> hosts;
  std::vector<int> workers;  ///< For each host. 0 leaves the count to the flags.
  std::size_t index = 0;     ///< This host's.
  std::string address;       ///< Where this host finds the first. Empty in a job of one host.
  int port = 0;
  std::string secret;

  std::string folder;
  Environment::Variables variables;
  std::map<std::string, std::string> flags;  ///< By name, with the PET_ defaults among them.
  std::vector<std::string> program;

  bool out_is_terminal = false;
  bool err_is_terminal = false;
  bool streams_are_one = false;
  bool gets_input = false;
  Duration time_to_stop{};  ///< After which a launcher that was told to stop is killed.

  bool operator==(const Request&) const = default;
};

Frame start_frame(const Request& request);
/// Throws std::runtime_error.
Request read_request(const Frame& start);

}  // namespace ddp::launcher::ssh
