#pragma once

#include <set>

#include "base/io/background.hpp"
#include "launcher/events/events.hpp"
#include "launcher/events/final_message.hpp"
#include "launcher/output/outputs.hpp"

namespace spdlog {
class logger;
}

namespace ddp::launcher {

/// The one way for the launcher to speak: each event goes to stderr, through spdlog, and to the event log.
class Reporter {
 public:
  Reporter(Outputs& outputs, Verbosity verbosity);
  /// For a job's launcher.
  Reporter(io::EventLoop& loop, Outputs& outputs, const JobSpec& spec);
  ~Reporter();

  /// Events from now on are also written there. May be null.
  void set_event_log(std::shared_ptr<const Destination> file) { event_log_ = std::move(file); }

  void report(const Event& event);
  /// Unless the same text has been said this way before.
  void report_once(const Notice& notice) {
    if (said_.insert(notice.text).second) report(notice);
  }
  template <class... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) {
    report(Notice::warning(format, std::forward<Args>(args)...));
  }

  /// An error that ends the launcher before it has a job.
  void refuse(const std::string& text);

  /// Prints the final message, here and in the termination log. A JobEnded and a refusal come this way too.
  void conclude(const FinalMessage& final_message);
  /// Calls back when they have been said, which may be at once. The termination log holds them up for seconds at most.
  void when_concluded(io::Callback callback);

 private:
  bool is_relayed() const { return final_message_fd_.has_value(); }
  bool is_said_elsewhere(const Event& event) const;
  FinalMessage final_message_of(JobEnded ended) const;

  Outputs& outputs_;
  std::optional<std::string> termination_log_;
  std::optional<io::Background> termination_writer_;
  std::vector<io::Callback> on_concluded_;
  std::optional<int> final_message_fd_;
  std::string node_name_;
  bool is_first_node_ = true;
  std::set<std::string> said_;
  std::unique_ptr<spdlog::logger> logger_;
  std::shared_ptr<const Destination> event_log_;
};

}  // namespace ddp::launcher
