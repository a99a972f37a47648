#include "launcher/plan/cgroups.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"

namespace ddp::launcher {

std::vector<std::string> own_cgroups(const std::string& controller, const std::string& root) {
  std::vector<std::string> folders;
  for (const auto& line : split(read_file(root + "/proc/self/cgroup"), '\n')) {  // "<id>:<controllers>:<path>"
    const auto fields = split(line, ':');
    if (fields.size() < 3) continue;
    const auto& controllers = fields[1];
    if (!controllers.empty() && std::ranges::count(split(controllers, ','), controller) == 0) continue;
    const auto mount = fmt::format("{}/sys/fs/cgroup{}", root, controllers.empty() ? "" : '/' + controller);
    auto path = line.substr(fields[0].size() + controllers.size() + 2);
    for (path = path == "/" ? "" : path;; path.erase(path.rfind('/'))) {
      folders.push_back(mount + path);
      if (!contains(path, "/")) break;
    }
  }
  return folders;
}

}  // namespace ddp::launcher
