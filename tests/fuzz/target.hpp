#pragma once

// The fuzz targets. Each takes any bytes, and returns unless its parser has broken a promise.
// scripts/fuzz links one to libFuzzer, and the tests run them all on the inputs in seeds/.

#include <stdexcept>
#include <string_view>

namespace ddp::fuzz {

void agent_messages(std::string_view input);
void checkpoint(std::string_view input);
void elf(std::string_view input);
void host_list(std::string_view input);
void log_folder(std::string_view input);
void saved_files(std::string_view input);
void store_requests(std::string_view input);
void worker_reports(std::string_view input);

/// Throws what no parser throws, so that no target takes it for a refusal.
inline void expect(bool kept, const char* promise) {
  if (!kept) throw std::logic_error(promise);
}

}  // namespace ddp::fuzz
