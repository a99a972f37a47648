#include "launcher/diagnosis/disks.hpp"

#include <mntent.h>
#include <sys/statvfs.h>

#include <array>
#include <memory>

#include "base/text.hpp"

namespace ddp::launcher {

std::string describe_full_disks() {
  constexpr std::size_t kMostDisks = 3;
  constexpr std::uint64_t kLittle = std::uint64_t{256} << 20;
  const std::unique_ptr<FILE, int (*)(FILE*)> mounts(::setmntent("/proc/self/mounts", "re"), ::endmntent);
  std::vector<std::string> full;
  mntent mount{};
  for (std::array<char, 8192> text{}; mounts && ::getmntent_r(mounts.get(), &mount, text.data(), text.size());) {
    struct statvfs disk{};
    if (std::string_view(mount.mnt_type) == "autofs" || ::statvfs(mount.mnt_dir, &disk) != 0) continue;
    if (disk.f_blocks == 0 || (disk.f_flag & ST_RDONLY) != 0) continue;
    const std::uint64_t free = disk.f_bavail * disk.f_frsize;
    const std::uint64_t size = disk.f_blocks * disk.f_frsize;
    if (free < std::min(kLittle, size / 100)) {
      full.push_back(fmt::format("{} has {} free of {}", mount.mnt_dir, format_bytes(free), format_bytes(size)));
    } else if (disk.f_files != 0 && disk.f_favail == 0) {
      full.push_back(fmt::format("{} has no inodes left", mount.mnt_dir));
    }
  }
  return list_some(full, kMostDisks);
}

}  // namespace ddp::launcher
