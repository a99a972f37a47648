add_library(fake_nvml SHARED fake_nvml.cpp)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin/fake-nvml)

add_library(fake_cuda SHARED fake_cuda.cpp)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin/fake-cuda)
# Python loads it, and has no sanitizer's runtime.
target_compile_options(fake_cuda PRIVATE -fno-sanitize=all)
set_property(TARGET fake_cuda PROPERTY LINK_OPTIONS "")
ddp_unit_tests(gpu_tests SOURCES memory_test.cpp numa_test.cpp LIBRARIES ddp_launcher)
ddp_scenarios(test_gpu_binding.py)
ddp_scenarios(test_gpu_health.py)
ddp_scenarios(test_errors.py)
