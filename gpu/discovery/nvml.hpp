#pragma once

// The few NVML declarations that we need are written out, since a toolkit may come without nvml.h.

#include <dlfcn.h>

#include <string>

namespace ddp::gpu {

/// One use of libnvidia-ml.so.1, which counts its users and may be called from any thread.
class Nvml {
 public:
  using Handle = struct OpaqueDevice*;

  static constexpr int kSuccess = 0;
  static constexpr int kNoPermission = 4;
  static constexpr int kBufferTooSmall = 7;
  static constexpr int kDriverNotLoaded = 9;
  static constexpr int kTimeout = 10;
  static constexpr int kFunctionNotFound = 13;
  static constexpr int kGpuIsLost = 15;
  static constexpr int kResetRequired = 16;
  static constexpr int kUnknownError = 999;

  // The library is never unloaded, since its threads may outlast the shutdown call.
  Nvml() : library_(::dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL)) {
    if (library_ != nullptr) status_ = invoke("nvmlInit_v2");
  }
  Nvml(Nvml&&) = delete;
  ~Nvml() { call("nvmlShutdown"); }

  /// The function's result, or why NVML could not be started.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return status_ == kSuccess ? invoke(name, arguments...) : status_;
  }

  std::string explain(int status) const {
    const auto function = reinterpret_cast<const char* (*)(int)>(::dlsym(library_, "nvmlErrorString"));
    return function != nullptr ? function(status) : "NVML error " + std::to_string(status);
  }

 private:
  template <class... Arguments>
  int invoke(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library_, name));
    return function != nullptr ? function(arguments...) : kFunctionNotFound;
  }

  void* library_;
  int status_ = kDriverNotLoaded;
};

}  // namespace ddp::gpu
