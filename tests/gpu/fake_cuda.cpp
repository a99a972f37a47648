// Stands in for libcuda.so.1, as far as --preload and the doctor use it. FAKE_CUDA_INIT is what cuInit returns.

#include <cstdlib>

namespace {

constexpr int kNotInitialized = 3;
constexpr int kSystemNotReady = 802;
bool initialised = false;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int cuInit(unsigned) {
  const char* result = std::getenv("FAKE_CUDA_INIT");
  initialised = result == nullptr;
  return initialised ? 0 : static_cast<int>(std::strtol(result, nullptr, 10));
}

extern "C" int cuDeviceGetCount(int* count) {
  *count = 1;
  return initialised ? 0 : kNotInitialized;
}

extern "C" int cuDriverGetVersion(int* version) {
  *version = 12080;
  return 0;
}

extern "C" int cuGetErrorString(int error, const char** text) {
  *text = error == kSystemNotReady ? "system not yet initialized" : "unknown error";
  return 0;
}
// NOLINTEND(readability-identifier-naming)
