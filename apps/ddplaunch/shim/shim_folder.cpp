#include "apps/ddplaunch/shim/shim_folder.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/python/sources.hpp"
#include "launcher/scratch/scratch_folder.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::cli {
namespace {

constexpr const char* kShimSuffix = "_shim";
constexpr const char* kStartFile = "/sitecustomize.py";
constexpr const char* kUsedFile = "/used";

void write_source(const std::string& path, std::string_view source) {
  std::ofstream file(path);
  file << source << std::flush;
  if (!file) throw_errno();
}

}  // namespace

ShimFolder::ShimFolder(const Environment& environment)
    : folder_(launcher::choose_scratch_path(environment) + kShimSuffix) {
  try {
    folder_.make();
    write_source(path() + kStartFile, launcher::kShimStartSource);
    write_source(path() + "/shim_call", launcher::kShimCallSource);
    std::filesystem::create_symlink(read_link("/proc/self/exe"), path() + "/torchrun");
  } catch (const std::system_error& error) {
    remove();
    throw launcher::LaunchError(1, "cannot write the shim's files in {}: {}; set TMPDIR to another folder", path(),
                                error.code().message());
  }
}

bool ShimFolder::is_whole() const { return ::access((path() + kStartFile).c_str(), F_OK) == 0; }

bool ShimFolder::was_used() const { return ::access((path() + kUsedFile).c_str(), F_OK) == 0; }

bool is_shim_folder(std::string_view path) {
  return base_name(path).starts_with("ddplaunch_") && path.ends_with(kShimSuffix);
}

Environment with_first(const Environment& environment, const std::string& variable, const std::string& folder) {
  auto variables = environment.variables();
  const auto others = environment.non_empty(variable);
  variables[variable] = others ? fmt::format("{}:{}", folder, *others) : folder;
  return Environment(std::move(variables));
}

Environment without_shims(const Environment& environment, const std::string& variable) {
  auto folders = split(environment.get(variable).value_or(""), ':');
  if (std::ranges::none_of(folders, is_shim_folder)) return environment;
  std::erase_if(folders, is_shim_folder);
  auto variables = environment.variables();
  variables[variable] = join(folders, ":");
  if (folders.empty()) variables.erase(variable);
  return Environment(std::move(variables));
}

void mark_shims_used(const Environment& environment) {
  for (const auto& folder : split(environment.get("PYTHONPATH").value_or(""), ':')) {
    if (is_shim_folder(folder)) std::ofstream(folder + kUsedFile).close();
  }
}

}  // namespace ddp::cli
