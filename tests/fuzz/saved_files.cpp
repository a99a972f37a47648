// The input is read as a file of each format that --checkpoints knows, as its record, as the two flags' values, and as
// squeue's answer.

#include <sstream>

#include "launcher/checkpoints/order.hpp"
#include "launcher/checkpoints/record.hpp"
#include "launcher/scheduler/slurm.hpp"
#include "launcher/spec/checkpoint_spec.hpp"
#include "target.hpp"

namespace ddp::fuzz {
namespace {

using namespace launcher;

FileForm form_as(std::string_view name, std::string_view bytes) {
  std::istringstream file{std::string(bytes)};
  return read_file_form(name, file, bytes.size());
}

void check_words(std::string_view input) try {
  const auto words = split_words(input);
  std::string quoted;
  for (const auto& word : words) quoted += single_quoted(word) + ' ';
  expect(split_words(quoted) == words, "quoted words split into themselves");
} catch (const std::invalid_argument&) {
  return;
}

void check_pattern(std::string_view input) try {
  const auto pattern = CheckpointPattern::parse(input);
  expect(!pattern.names.empty() && !pattern.names.starts_with('/'), "a pattern names something within its folder");
} catch (const std::invalid_argument&) {
  return;
}

}  // namespace

void saved_files(std::string_view input) {
  form_as("trainer_state.json", input);
  form_as("a.safetensors", input);
  if (input.starts_with("ddp-ckpt") && form_as("a", input) == FileForm::whole)
    expect(form_as("a", input.substr(0, input.size() - 1)) == FileForm::torn, "a shorter checkpoint is torn");
  const auto record = parse_record(input).entries;
  expect(parse_record(format_record(record)).entries == record, "a record reads back as it was written");
  check_words(input);
  check_pattern(input);
  expect(without_numbers(without_rank(input)) == without_numbers(input), "a rank is a number");
  expect(parse_time_left(input).value_or(Duration()) >= Duration(), "the time left is not negative");
}

}  // namespace ddp::fuzz
