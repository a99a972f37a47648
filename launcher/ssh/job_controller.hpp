#pragma once

#include <utility>
#include <variant>

#include "launcher/ssh/frames.hpp"
#include "launcher/ssh/ssh.hpp"

namespace ddp::launcher::ssh {

/// The head's decisions. Pure: events and time in, actions out. Hosts are known by their index.
///
/// It logs in to all hosts, has each find an address at which it reaches the first, and only then starts their
/// launchers, which meet and run the job as any nodes do. When one fails or is lost it winds the others up. It finishes
/// when all have ended, with the words of the host that was nearest to the cause.
class JobController {
 public:
  struct Settings {
    Request request;  ///< What all hosts have in common. An address or a port in it is the user's choice.
    std::optional<std::size_t> input_host;
    std::string version;
    std::string token;  ///< Tells the first host from whatever else answers at one of its addresses.
    Duration login_timeout{};
    Duration ping_interval{};
    Duration silence_limit{};  ///< While the job runs on all hosts, a longer silence is only reported.
  };

  struct Connect {
    std::size_t host;
  };
  struct Send {
    std::size_t host;
    Frame frame;
  };
  /// No event of that host may follow.
  struct Disconnect {
    std::size_t host;
    bool in_good_order;
  };
  struct Started {};
  using Action = std::variant<Connect, Send, Disconnect, Started, Notice, Ending>;

  JobController(Settings settings, TimePoint now);

  void greeted(std::size_t host, std::string_view version, TimePoint now);
  /// Every frame counts as a sign of life. Throws std::runtime_error for a malformed one.
  void receive(std::size_t host, const Frame& frame, TimePoint now);
  /// For a host that is not being read, and so cannot be heard.
  void excuse_silence(std::size_t host, TimePoint now) { hosts_[host].heard_at = now; }
  /// ssh has ended, or could not start.
  void lost(std::size_t host, Ending why, TimePoint now);

  /// A second SIGINT or SIGQUIT kills, and gives up on hosts that do not answer.
  void stop(int signal, TimePoint now);
  void forward(int signal);

  void advance(TimePoint now);
  TimePoint next_deadline() const;
  std::vector<Action> take_actions() { return std::exchange(actions_, {}); }

 private:
  enum class State { queued, logging_in, greeted, asked, ready, running, ended };
  struct HostState {
    State state = State::queued;
    TimePoint heard_at;
    std::string address;
    bool is_reported_silent = false;
  };

  void prepare(TimePoint now);
  void start();
  void end(std::size_t host, Ending ending, bool in_good_order, TimePoint now);
  void check_silence(TimePoint now);
  void on_silence(std::size_t host, TimePoint now);
  TimePoint login_deadline() const;
  void finish();
  void report_waiting(TimePoint now);
  void send_to_running(const Frame& frame);
  Frame ping() const;
  std::size_t count(State state) const;
  const std::string& name(std::size_t host) const { return settings_.request.hosts[host]; }

  Settings settings_;
  std::vector<HostState> hosts_;
  std::optional<Frame> offer_;
  std::optional<Ending> result_;
  int result_weight_ = -1;
  std::optional<int> stop_signal_;
  bool started_ = false;
  bool winding_up_ = false;
  bool finished_ = false;
  TimePoint next_ping_;
  Reminder reminder_;
  TimePoint give_up_at_ = kNever;
  TimePoint others_end_by_ = kNever;  // Once the job has succeeded on one host.
  std::vector<Action> actions_;
};

}  // namespace ddp::launcher::ssh
