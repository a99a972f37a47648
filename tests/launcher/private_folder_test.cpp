#include "launcher/output/private_folder.hpp"

#include <catch2/catch.hpp>
#include <filesystem>
#include <thread>

#include "tests/support/temporary_folder.hpp"

namespace ddp::launcher {
namespace {

TEST_CASE("a folder is gone once it is removed, although the keeper removes it at the same time") {
  const test::TemporaryFolder parent;
  const PrivateFolder folder(parent.path() + "/scratch");
  for (int round = 0; round < 50; ++round) {
    for (int file = 0; file < 50; ++file) parent.write("scratch/" + std::to_string(file), "");
    const std::jthread keeper([&] {
      std::error_code ignored;
      std::filesystem::remove_all(folder.path(), ignored);
    });
    folder.remove();
    REQUIRE(!std::filesystem::exists(folder.path()));
  }
}

}  // namespace
}  // namespace ddp::launcher
