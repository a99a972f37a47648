#pragma once

#include <getopt.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "base/text.hpp"

namespace train {

struct Flags {
  int epochs = 20;
  std::optional<std::filesystem::path> checkpoint_folder;
};

/// Exits after --help or a bad argument.
inline Flags parse_flags(int argc, char** argv) {
  constexpr const char* kUsage =
      "Usage: train [--epochs N] [--checkpoint-dir DIR]\n"
      "Trains a small network on handwritten digits, alone or as the workers of ddplaunch.\n"
      "  --epochs N            passes over the data, counting those before a restart (default 20)\n"
      "  --checkpoint-dir DIR  save there after each epoch, and resume from there\n";
  const auto refuse = [&](const std::string& why) {
    std::fprintf(stderr, "%s%s", why.c_str(), kUsage);
    std::exit(2);
  };
  const option options[] = {{"epochs", required_argument, nullptr, 'e'},
                            {"checkpoint-dir", required_argument, nullptr, 'c'},
                            {"help", no_argument, nullptr, 'h'},
                            {}};
  Flags flags;
  for (int flag = 0; (flag = ::getopt_long(argc, argv, "h", options, nullptr)) != -1;) {
    if (flag == 'e') {
      flags.epochs = ddp::parse_integer<int>(optarg).value_or(0);
      if (flags.epochs < 1) refuse(fmt::format("train: --epochs wants a whole number from 1 up, not '{}'\n", optarg));
    } else if (flag == 'c') {
      if (*optarg == '\0') refuse("train: --checkpoint-dir wants a folder, not an empty name\n");
      flags.checkpoint_folder = optarg;
    } else if (flag == 'h') {
      std::fputs(kUsage, stdout);
      std::exit(0);
    } else {
      refuse("");  // getopt has said what is wrong.
    }
  }
  if (optind < argc) refuse(fmt::format("train: unexpected argument '{}'\n", argv[optind]));
  return flags;
}

}  // namespace train
