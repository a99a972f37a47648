#include <dlfcn.h>

#include "base/text.hpp"
#include "launcher/doctor/check.hpp"

namespace ddp::launcher {
namespace {

/// For a result of cuInit, by its number in cuda.h.
const char* remedy_for(int error) {
  switch (error) {
    case 34: return "take the CUDA Toolkit's stubs folder out of LD_LIBRARY_PATH";
    case 100:
    case 101: return "check CUDA_VISIBLE_DEVICES, and that this user may open /dev/nvidia*";
    case 802:
      return "have Fabric Manager started, in the driver's version (`systemctl status nvidia-fabricmanager`); GPUs "
             "behind NVSwitches need it";
    case 803:
    case 804:
      return "take any cuda-compat folder out of LD_LIBRARY_PATH; if the driver was just updated, have the node "
             "rebooted";
    default: return "check that the nvidia_uvm module is loaded and /dev/nvidia-uvm can be opened, and see `dmesg`";
  }
}

}  // namespace

Check check_cuda() {
  const std::string subject(kCuda);
  void* library = ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);  // The process ends soon.
  if (library == nullptr) {
    return {Check::Level::warning, subject, "the driver's libcuda.so.1 is not on the library path",
            "install the driver's compute libraries; a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility"};
  }
  const auto call = [&]<class... Arguments>(const char* name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library, name));
    return function != nullptr ? function(arguments...) : -1;
  };
  if (const int error = call("cuInit", 0U); error != 0) {
    const char* text = nullptr;
    call("cuGetErrorString", error, &text);
    return {Check::Level::problem, subject,
            fmt::format("cuInit fails with error {}: {}", error, text != nullptr ? text : "unknown to the driver"),
            remedy_for(error)};
  }
  int version = 0;
  call("cuDriverGetVersion", &version);
  return {Check::Level::ok, subject,
          fmt::format("it starts, and the driver supports CUDA {}.{}", version / 1000, version % 1000 / 10)};
}

}  // namespace ddp::launcher
