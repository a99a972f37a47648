#include "launcher/events/json_files.hpp"

#include <array>

#include "rendezvous/protocol/finding_json.hpp"

namespace ddp::launcher {
namespace {

using namespace protocol;
using Json = nlohmann::json;

std::string json_line(const Json& value) { return json_text(value) + '\n'; }

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <class Enum, std::size_t Size>
const char* name_in(const std::array<const char*, Size>& names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < Size ? names[index] : "unknown";
}

Json with_status(Json object, const ExitStatus& status) {
  object["exit_code"] = status.signal == 0 ? Json(status.code) : Json();
  object["signal"] = status.signal != 0 ? Json(signal_name(status.signal)) : Json();
  return object;
}

Json failure_json(const std::optional<WorkerFailure>& failure) {
  if (!failure) return {};
  return with_status({{"rank", failure->rank},
                      {"local_rank", failure->local_rank},
                      {"host", failure->host},
                      {"pid", failure->pid},
                      {"gpu", or_null(failure->gpu)},
                      {"charge", or_null(failure->charge)},
                      {"error", failure->error},
                      {"findings", failure->findings}},
                     failure->status);
}

Json fields(const JobStarted& job) {
  return {{"event", "job_started"}, {"job", job.job}, {"host", job.host}, {"pid", job.pid}, {"command", job.command}};
}

Json fields(const AttemptStarted& started) {
  const Assignment& assignment = started.assignment;
  return {{"event", "attempt_started"},
          {"attempt", assignment.attempt},
          {"restarts", assignment.restarts},
          {"node_rank", assignment.node_rank},
          {"nodes", assignment.node_count},
          {"first_rank", assignment.first_rank},
          {"workers", started.workers},
          {"world_size", assignment.world_size},
          {"master_addr", assignment.store_address},
          {"master_port", assignment.store_port}};
}

Json fields(const WorkerStarted& worker) {
  return {{"event", "worker_started"},       {"attempt", worker.attempt}, {"rank", worker.rank},
          {"local_rank", worker.local_rank}, {"pid", worker.pid},         {"gpu", or_null(worker.gpu)}};
}

Json fields(const WorkerExited& worker) {
  return with_status(
      {{"event", "worker_exited"}, {"attempt", worker.attempt}, {"rank", worker.rank}, {"pid", worker.pid}},
      worker.status);
}

Json fields(const SignalReceived& received) {
  return {{"event", "signal_received"},
          {"signal", signal_name(received.signal)},
          {"effect", name_in(std::array{"stop", "kill", "forward"}, received.effect)}};
}

Json fields(const AttemptOver& over) {
  return {{"event", "restarting"},          {"attempt", over.attempt},   {"cause", failure_json(over.cause)},
          {"change", or_null(over.reason)}, {"restarts", over.restarts}, {"delay", to_seconds(over.delay)}};
}

Json fields(const Notice& notice) {
  return {{"event", "notice"},
          {"level", name_in(std::array{"info", "waiting", "warning"}, notice.level)},
          {"text", notice.text}};
}

Json fields(const Finding& finding) { return {{"event", "finding"}, {"finding", finding}}; }

Json fields(const PacePattern& pattern) { return {{"event", "pace"}, {"finding", pattern.finding}}; }

Json fields(const HangFound& found) {
  return {{"event", "hang"},
          {"attempt", found.attempt},
          {"fatal", found.report.fatal},
          {"lasted", found.report.lasted},
          {"findings", found.report.findings}};
}

Json fields(const HangOver& over) { return {{"event", "hang_over"}, {"attempt", over.attempt}}; }

Json fields(const CheckpointFound& found) {
  return {{"event", found.use == CheckpointFound::Use::saved ? "checkpoint_saved" : "checkpoint_chosen"},
          {"path", found.path},
          {"bytes", found.bytes},
          {"age", to_seconds(found.age)}};
}

Json fields(const JobHeld& held) {
  return {{"event", "job_held"},
          {"attempt", held.attempt},
          {"cause", failure_json(held.report.verdict.cause)},
          {"restarts", held.report.verdict.restarts},
          {"hold", to_seconds(held.hold)}};
}

Json fields(const JobEnded& ended) {
  const Verdict& verdict = ended.verdict;
  auto cut_off = Json::array();
  for (const auto& file : ended.cut_off)
    cut_off.push_back({{"path", file.path}, {"host", file.host}, {"rank", file.rank}, {"attempt", file.attempt}});
  return {{"event", "job_ended"},
          {"result", name_in(std::array{"succeeded", "worker_failed", "stopped", "abandoned"}, verdict.kind)},
          {"exit_status", verdict.exit_status},
          {"restarts", verdict.restarts},
          {"cause", failure_json(verdict.cause)},
          {"first_cause", failure_json(ended.first_failure)},
          {"sender", or_null(ended.sender)},
          {"reason", or_null(verdict.reason)},
          {"others", or_null(verdict.others)},
          {"cut_off", cut_off},
          {"checkpoint", or_null(ended.checkpoint)},
          {"ledger", ledger_seconds(ended.ledger)},
          {"duration", to_seconds(ended.lasted)}};
}

Json event_json(const Event& event, std::chrono::system_clock::time_point time) {
  Json object = {
      {"version", kEventLogVersion}, {"time", to_seconds(time.time_since_epoch())}, {"text", console_text(event).text}};
  object.update(std::visit([](const auto& body) { return fields(body); }, event));
  return object;
}

Json parse_shallowly(std::string_view content) {
  constexpr int kDeepestUsed = 3;
  return Json::parse(content, [](int depth, Json::parse_event_t, Json&) { return depth <= kDeepestUsed; }, false);
}

/// Never copies or descends further than asked, so a file's nesting cannot exhaust the stack.
const Json* member(const Json* object, const char* key) {
  if (object == nullptr || !object->is_object()) return nullptr;
  const auto found = object->find(key);
  return found == object->end() ? nullptr : &*found;
}

}  // namespace

std::map<std::string, double> ledger_seconds(const Ledger::Totals& totals) {
  std::map<std::string, double> seconds;
  for (std::size_t use = 0; use < totals.size(); ++use) seconds[Ledger::kNames.at(use)] = to_seconds(totals.at(use));
  return seconds;
}

std::string event_log_line(const Event& event, std::chrono::system_clock::time_point time) {
  return json_line(event_json(event, time));
}

std::string report_file(const std::string& job, const JobEnded& ended, std::chrono::system_clock::time_point time) {
  auto report = event_json(ended, time);
  report.erase("event");
  report.update({{"version", kReportVersion}, {"job", job}});
  return json_line(report);
}

std::optional<std::chrono::system_clock::time_point> date_error_file(std::string_view content,
                                                                     std::chrono::system_clock::time_point modified) {
  const auto file = parse_shallowly(content);
  const Json* stamp = member(member(member(&file, "message"), "extraInfo"), "timestamp");
  const auto seconds =
      stamp != nullptr && stamp->is_string() ? parse_integer<std::uint32_t>(stamp->get<std::string>()) : std::nullopt;
  if (!seconds) return std::nullopt;
  const std::chrono::system_clock::time_point earliest{std::chrono::seconds(*seconds)};
  return modified >= earliest && modified < earliest + 1s ? modified : earliest + 1s;
}

std::optional<std::string> parse_error_file(std::string_view content) {
  const auto file = parse_shallowly(content);
  const Json* message = member(&file, "message");
  for (const Json* text : {member(member(message, "extraInfo"), "py_callstack"), member(message, "message"), message}) {
    if (text != nullptr && text->is_string() && !trim(text->get_ref<const std::string&>()).empty())
      return text->get<std::string>();
  }
  return std::nullopt;
}

std::string format_error_file(const Verdict& verdict, std::chrono::system_clock::time_point time) {
  const auto error = verdict.cause ? verdict.cause->error : verdict.reason;
  const int signal = verdict.cause ? verdict.cause->status.signal : 0;
  const auto timestamp = std::to_string(std::chrono::floor<std::chrono::seconds>(time.time_since_epoch()).count());
  Json extra = {{"py_callstack", error}, {"timestamp", timestamp}};
  if (const auto& cause = verdict.cause)
    extra.update({{"rank", cause->rank}, {"local_rank", cause->local_rank}, {"pid", cause->pid}});
  return json_line({{"message",
                     {{"message", error.substr(error.rfind('\n') + 1)},
                      {"extraInfo", extra},
                      {"errorCode", signal != 0 ? -signal : verdict.exit_status}}}});
}

}  // namespace ddp::launcher
