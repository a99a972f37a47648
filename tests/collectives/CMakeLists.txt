ddp_unit_tests(collectives_tests SOURCES arithmetic_test.cpp decisions_test.cpp single_rank_test.cpp
               LIBRARIES ddp_collectives ddp_gpu_runtime)
target_include_directories(collectives_tests PRIVATE ${PROJECT_SOURCE_DIR}/apps/train)
target_sources(collectives_tests PRIVATE ${PROJECT_SOURCE_DIR}/apps/train/no_kernels.cpp)

add_library(collectives_scenarios OBJECT worker/conformance.cpp worker/faults.cpp worker/helpers.cpp worker/main.cpp)
ddp_join_folders(collectives_scenarios)
target_link_libraries(collectives_scenarios PUBLIC ddp_collectives ddp_gpu_runtime)
# The reference works element by element, which takes minutes without the optimiser.
set_source_files_properties(worker/conformance.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Debug>:-O1>)
ddp_test_program(collectives-worker)
target_link_libraries(collectives-worker PRIVATE collectives_scenarios)

# The same worker as a build without Gloo makes it: the stand-in comes before the library's real code.
ddp_test_program(collectives-worker-without-gloo ${PROJECT_SOURCE_DIR}/collectives/gloo/absent.cpp)
target_link_libraries(collectives-worker-without-gloo PRIVATE collectives_scenarios)

if(DDP_HAS_NCCL)
  # They take the real libraries' names, and the runtime's symbol version.
  set(cudart_name libcudart.so.${CUDAToolkit_VERSION_MAJOR})
  file(CONFIGURE OUTPUT cudart.map CONTENT "${cudart_name} { global: *; };\n")
  add_library(cudart_double SHARED doubles/cudart.cpp)
  add_library(nccl_double SHARED doubles/nccl.cpp)
  set_target_properties(cudart_double PROPERTIES OUTPUT_NAME cudart SOVERSION ${CUDAToolkit_VERSION_MAJOR})
  set_target_properties(nccl_double PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
  target_link_options(cudart_double PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/cudart.map)
  target_include_directories(cudart_double PRIVATE ${PROJECT_SOURCE_DIR}/apps/train)
  target_include_directories(nccl_double PRIVATE ${PROJECT_SOURCE_DIR}/collectives/include)
  target_link_libraries(nccl_double PRIVATE cudart_double)
  foreach(double cudart_double nccl_double)
    target_include_directories(${double} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
    target_compile_options(${double} PRIVATE -O1)
    set_target_properties(${double} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin/gpu-doubles)
  endforeach()
endif()

# The scenarios look for this file, and for the doubles' folder, to tell what the build has.
file(REMOVE ${PROJECT_BINARY_DIR}/test-bin/has-gloo)
if(DDP_HAS_GLOO)
  file(WRITE ${PROJECT_BINARY_DIR}/test-bin/has-gloo "")
endif()

ddp_scenarios(test_conformance.py)
ddp_scenarios(test_faults.py)
ddp_scenarios(test_joining.py)
ddp_scenarios(test_gpu_selection.py)
ddp_scenarios(test_train.py)
ddp_scenarios(test_bench.py)
ddp_scenarios(test_huge_buffers.py slow)
ddp_scenarios(test_under_ddplaunch.py)
ddp_scenarios(test_under_torchrun.py slow)
if(DDP_SANITIZERS)
  ddp_scenarios(test_other_builds.py)
endif()
