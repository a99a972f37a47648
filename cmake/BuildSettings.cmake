# Compiler settings for the whole tree, and ddp_library().

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
include(GNUInstallDirs)

find_program(DDP_CCACHE ccache)
if(DDP_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${DDP_CCACHE})
endif()

# Designated initialisers that leave fields at their defaults are the house style.
set(ddp_cxx_options -Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
if(DDP_WARNINGS_AS_ERRORS)
  list(APPEND ddp_cxx_options -Werror)
endif()
# GCC then collects garbage only above 1 GiB, which saves 5-9% of its time for about a quarter more memory.
list(APPEND ddp_cxx_options $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1048576>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports these falsely inside std::string and std::variant when it optimises.
  list(APPEND ddp_cxx_options -Wno-restrict -Wno-maybe-uninitialized)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Later ones suspect any function that is given a temporary and returns a reference, such as a lookup in a table.
  list(APPEND ddp_cxx_options -Wno-dangling-reference)
endif()
string(REPLACE "," ";" ddp_sanitizers "${DDP_SANITIZERS}")  # A comma would split a generator expression.
foreach(sanitizer ${ddp_sanitizers})
  list(APPEND ddp_cxx_options -fsanitize=${sanitizer} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options("$<HOST_LINK:-fsanitize=${sanitizer}>")
endforeach()
if(undefined IN_LIST ddp_sanitizers)
  # This check needs a free descriptor, and so fails falsely where a test has used them all up.
  list(APPEND ddp_cxx_options -fno-sanitize=vptr)
  # NVML's handles are opaque, so its functions' types never equal those that we declare for them.
  list(APPEND ddp_cxx_options $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ddp_cxx_options}>")
add_link_options("$<HOST_LINK:LINKER:--gc-sections>")

# ddp_join_folders(TARGET): compiles the sources that it has so far as one unit for each folder, since most files spend
# longer on the headers and templates that they share than on their own code. A file with its own options stays alone.
function(ddp_join_folders target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${DDP_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX "^/")
  foreach(source ${sources})
    get_filename_component(folder ${source} DIRECTORY)
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP all_${group})
  endforeach()
endfunction()

# ddp_library(TARGET STATIC|OBJECT SOURCES...): a library whose headers are included by their path from the source root.
# scripts/lib/layers.py checks which folder includes which.
function(ddp_library target)
  add_library(${target} ${ARGN})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  ddp_join_folders(${target})
  if(DDP_PRECOMPILE)
    # The headers are precompiled once, so every library needs the same -pthread.
    target_link_libraries(${target} PRIVATE Threads::Threads)
    if(target STREQUAL ddp_base)
      target_precompile_headers(ddp_base PRIVATE <algorithm> <array> <chrono> <deque> <filesystem> <functional> <map>
                                <memory> <mutex> <optional> <set> <span> <string> <variant> <vector>)
    else()
      target_precompile_headers(${target} REUSE_FROM ddp_base)
    endif()
  endif()
endfunction()
