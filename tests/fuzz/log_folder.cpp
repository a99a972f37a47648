// The input is read as a run's events.jsonl and metrics.jsonl, and its last line as timeline.json and report.json.

#include <algorithm>
#include <cmath>

#include "base/json.hpp"
#include "launcher/history/history.hpp"
#include "launcher/history/json_leaves.hpp"
#include "launcher/history/run_table.hpp"
#include "launcher/page/page.hpp"
#include "launcher/spec/launch_error.hpp"
#include "target.hpp"

namespace ddp::fuzz {
namespace {

using namespace launcher;
using nlohmann::json;

/// With nlohmann's parser as the judge.
void check_leaves(std::string_view text) {
  const bool is_shallow = std::ranges::count(text, '{') + std::ranges::count(text, '[') <= 8;
  const auto tree =
      is_shallow && !contains(text, {"\0", 1}) && text.starts_with('{') ? json::parse(text, nullptr, false) : json();
  const bool is_whole =
      for_each_leaf(text, [](JsonPath path, JsonLeaf) { expect(!path.empty(), "a leaf has a path"); });
  if (!tree.is_object()) return;
  expect(is_whole, "a shallow object is read");
  // Written anew, it has no key twice.
  for_each_leaf(tree.dump(1, '\t', true), [&](JsonPath path, JsonLeaf leaf) {
    const json* value = &tree;
    for (const auto& level : path)
      value = level.is_array ? &value->at(level.index) : &value->at(std::string(level.key));
    expect(leaf.text() == (value->is_string() ? value->get<std::string>() : ""), "a text is read as it was written");
    // Some libraries refuse the numbers that are nearest to zero.
    expect(leaf.number().value_or(0) == (value->is_number() ? value->get<double>() : 0) ||
               std::fpclassify(value->get<double>()) == FP_SUBNORMAL,
           "a number is read as it was written");
  });
}

void check_page(std::string_view page) {
  expect(!contains(page, "<script") && !contains(page, "<img"), "users' text makes no element");
  expect(std::ranges::count(page, '"') % 2 == 0, "users' text ends no attribute");
  for (const std::string_view start : {" d=\"", " x=\"", " y=\"", " cy=\"", " width=\"", " viewBox=\"", " style=\""}) {
    for (auto place = page.find(start); place != std::string_view::npos; place = page.find(start, place + 1)) {
      const auto value = page.substr(place, page.find('"', place + start.size()) - place);
      expect(!contains(value, "nan") && !contains(value, "inf"), "everything is drawn at a finite place");
    }
  }
}

void check_folder(const RunFiles& files) {
  std::string text;
  write_history_json(files, [&](std::string_view piece) { text += piece; });
  expect(json::accept(text) && text.find('\n') == text.size() - 1, "a run is one line of JSON");
  const auto table = run_table({outline_of(read_run(files))}, 80);
  expect(std::ranges::count(table, '\n') <= 3, "a run is one row");
  text = table;
  write_history_text(files, false, [&](std::string_view piece) { text += piece; });
  expect(text == printable(text), "a folder cannot steer a terminal");
  check_page(run_page(files));
}

}  // namespace

void log_folder(std::string_view input) {
  const auto last_line = input.substr(input.rfind('\n') + 1);
  check_leaves(last_line);
  const auto read = [&](const std::string& name, std::uint64_t, const TextSink& take) {
    take(name.ends_with(".jsonl") ? input : last_line);
  };
  try {
    check_folder({"run", read, [](std::int64_t) { return 0.0; }});
  } catch (const LaunchError& error) {
    expect(contains(error.what(), "newer ddplaunch") || contains(error.what(), "not an event log"),
           "damage alone is no reason to refuse");
  }
}

}  // namespace ddp::fuzz
