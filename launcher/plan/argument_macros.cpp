#include "launcher/plan/argument_macros.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

/// One of the macros that torchrun lacks.
struct Added {
  std::string_view name;
  std::string_view variable;

  std::string spelling() const { return fmt::format("${{{}}}", name); }
  bool is_in(const std::string& argument) const {
    return expand_macros(argument, {{spelling(), ""}}) != expand_macros(argument, {{spelling(), spelling()}});
  }
};

constexpr auto kAdded = std::to_array<Added>(
    {{"rank", "RANK"}, {"world_size", "WORLD_SIZE"}, {"master_addr", "MASTER_ADDR"}, {"master_port", "MASTER_PORT"}});

/// Of `key=value` or `+key=value`. Empty for any other argument, such as a flag.
std::string_view key_of(std::string_view argument) {
  argument.remove_prefix(std::min(argument.find_first_not_of('+'), argument.size()));
  const auto key = argument.substr(0, argument.find('='));
  const auto fits = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || contains("_./@-", {&letter, 1});
  };
  return key.size() < argument.size() && !key.starts_with('-') && std::ranges::all_of(key, fits) ? key : "";
}

/// `rank=${rank}` defines nothing: it asks for our value.
bool is_left_to_program(const Added& macro, const JobSpec& spec) {
  return spec.macros == MacroChoice::automatic && std::ranges::any_of(spec.program.arguments, [&](const auto& each) {
           return key_of(each) == macro.name && !macro.is_in(each);
         });
}

}  // namespace

Macros argument_macros(const JobSpec& spec, int local_rank, const Environment::Variables& variables) {
  Macros macros = {{"${local_rank}", std::to_string(local_rank)}, {"$local_rank", std::to_string(local_rank)}};
  if (spec.macros == MacroChoice::torchrun) {
    macros["$$"] = "$";
    return macros;
  }
  // One that is left stands for itself, so that `$${rank}` still loses its first dollar sign.
  for (const Added& macro : kAdded) {
    macros[macro.spelling()] =
        is_left_to_program(macro, spec) ? macro.spelling() : variables.find(macro.variable)->second;
  }
  return macros;
}

std::vector<Notice> notices_about_macros(const JobSpec& spec) {
  std::vector<Notice> notices;
  if (spec.macros != MacroChoice::automatic) return notices;
  const auto& arguments = spec.program.arguments;
  Macros all = {{"${local_rank}", ""}, {"$local_rank", ""}};
  for (const Added& macro : kAdded) {
    all[macro.spelling()] = "";
    const bool is_left = is_left_to_program(macro, spec);
    const auto use = std::ranges::find_if(
        arguments, [&](const auto& each) { return macro.is_in(each) && (is_left || !key_of(each).empty()); });
    if (use == arguments.end()) continue;
    notices.push_back(
        is_left ? Notice::info("{} is left to the program, since its arguments define {}; --macros all replaces it",
                               macro.spelling(), macro.name)
                : Notice::warning("{} in '{}' is replaced by each worker's {}, which torchrun does not do. If it is "
                                  "meant for Hydra or OmegaConf, add --macros torchrun; if not, add --macros all.",
                                  macro.spelling(), escaped(*use), macro.variable));
  }
  const auto doubled =
      std::ranges::find_if(arguments, [&](const auto& each) { return contains(expand_macros(each, all), "$$"); });
  if (spec.program.is_python_file && doubled != arguments.end()) {
    notices.push_back(Notice::warning(
        "$$ in '{}' is kept, where torchrun passes one $. Add --macros torchrun for that, or --macros all to keep it.",
        escaped(*doubled)));
  }
  return notices;
}

}  // namespace ddp::launcher
