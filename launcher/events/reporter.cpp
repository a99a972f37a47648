#include "launcher/events/reporter.hpp"

#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <array>

#include "launcher/events/json_files.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kTerminationLogTimeout = 2s;

/// Going through the Console keeps our lines out of the workers' and never blocks.
class ConsoleSink : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit ConsoleSink(Console& console) : console_(console) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    console_.say({line.data(), line.size()});
  }
  void flush_() override {}

  Console& console_;
};

spdlog::level::level_enum level_of(Verbosity verbosity) {
  using namespace spdlog::level;
  return std::array{debug, info, warn, err}.at(static_cast<std::size_t>(verbosity));
}

bool is_end_of_attempt(const Event& event) {
  return std::holds_alternative<protocol::AttemptOver>(event) || std::holds_alternative<JobHeld>(event);
}

}  // namespace

Reporter::Reporter(Outputs& outputs, Verbosity verbosity)
    : outputs_(outputs),
      logger_(
          std::make_unique<spdlog::logger>("ddplaunch", std::make_shared<ConsoleSink>(outputs.console(Stream::err)))) {
  logger_->set_pattern("%n: %v");
  logger_->set_level(level_of(verbosity));
}

Reporter::Reporter(io::EventLoop& loop, Outputs& outputs, const JobSpec& spec)
    : Reporter(outputs, spec.output.verbosity) {
  termination_log_ = spec.output.termination_log;
  if (termination_log_) termination_writer_.emplace(loop);
  final_message_fd_ = spec.output.final_message_fd;
  node_name_ = spec.node.name;
  is_first_node_ = spec.node.node_rank.value_or(0) == 0;
}

Reporter::~Reporter() = default;

void Reporter::report(const Event& event) {
  if (event_log_) outputs_.files().write(event_log_, event_log_line(event, std::chrono::system_clock::now()));
  if (const auto* ended = std::get_if<JobEnded>(&event)) return conclude(final_message_of(*ended));
  auto [level, text] = console_text(event);
  if (is_said_elsewhere(event)) level = Verbosity::debug;
  const bool is_about_job =
      is_end_of_attempt(event) || std::holds_alternative<HangFound>(event) || std::holds_alternative<HangOver>(event);
  if (is_relayed() && !is_about_job) text = fmt::format("{}: {}", node_name_, text);
  logger_->log(level_of(level), spdlog::string_view_t(text));
}

void Reporter::refuse(const std::string& text) {
  conclude(FinalMessage::refusal(text, is_relayed() ? node_name_ : ""));
}

void Reporter::conclude(const FinalMessage& final_message) {
  if (is_relayed()) return hand_over(final_message, *final_message_fd_);
  const auto say = [this, final_message] {
    logger_->log(level_of(final_message.level), spdlog::string_view_t(final_message.text));
  };
  if (!termination_log_) return say();
  termination_writer_->run(
      [path = *termination_log_, text = final_message.text] { return write_termination_log(path, text); },
      kTerminationLogTimeout,
      [this, say](const auto& answer) {
        const auto trouble =
            answer.value_or(fmt::format("the termination log, {}, does not answer", *termination_log_));
        if (trouble) warn("{}", *trouble);
        say();
        for (const auto& callback : std::exchange(on_concluded_, {})) callback();
      });
}

void Reporter::when_concluded(io::Callback callback) {
  if (!termination_writer_ || !termination_writer_->awaited()) return callback();
  on_concluded_.push_back(std::move(callback));
}

/// The terminal's own ddplaunch tells of signals, and the first host of restarts.
bool Reporter::is_said_elsewhere(const Event& event) const {
  return is_relayed() &&
         (std::holds_alternative<SignalReceived>(event) || (is_end_of_attempt(event) && !is_first_node_));
}

FinalMessage Reporter::final_message_of(JobEnded ended) const {
  if (is_relayed() && !ended.log_folder.empty()) ended.log_folder = fmt::format("{}:{}", node_name_, ended.log_folder);
  auto [level, text] = console_text(ended);
  const auto& cause = ended.verdict.cause;
  return {.level = level, .text = std::move(text), .is_cause = cause && cause->host == node_name_};
}

}  // namespace ddp::launcher
