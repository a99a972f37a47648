cmake_minimum_required(VERSION 3.22)
if(SKBUILD AND NOT CMAKE_TOOLCHAIN_FILE AND NOT DEFINED ENV{CMAKE_TOOLCHAIN_FILE})
  include(cmake/PipToolchain.cmake)
endif()
project(
  ddplaunch
  VERSION 0.2.0 # The one definition. pyproject.toml reads this line.
  DESCRIPTION "A launcher and elastic agent for distributed training"
  LANGUAGES CXX)

option(DDP_BUILD_LIBRARY "Build the workers' library and its programs, besides the launcher" ON)
option(DDP_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(DDP_BUILD_BENCHMARKS "Build what scripts/bench runs" OFF)
option(DDP_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)
option(DDP_UNITY_BUILD "Compile each folder as one unit, which makes a first build twice as fast" ON)
option(DDP_PRECOMPILE "Precompile the standard headers. This is faster, but defeats ccache and clang-tidy" OFF)
set(DDP_SANITIZERS "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(BuildSettings)
include(Dependencies)

add_subdirectory(base)
add_subdirectory(rendezvous)
add_subdirectory(gpu/discovery)
add_subdirectory(launcher)
add_subdirectory(apps/ddplaunch)
if(DDP_BUILD_LIBRARY)
  include(Library)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(Packages)
endif()

if(DDP_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
if(DDP_BUILD_TESTS)
  if(NOT DDP_BUILD_LIBRARY)
    message(FATAL_ERROR "The tests need the library: set DDP_BUILD_TESTS=OFF, or DDP_BUILD_LIBRARY=ON")
  endif()
  enable_testing()
  add_subdirectory(tests)
endif()
