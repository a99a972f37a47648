# Finds what the launcher needs, and names all that is missing at once.

set(ddp_missing "")
set(ddp_missing_packages "")
macro(ddp_need condition what debian_package)
  if(NOT ${condition})
    string(APPEND ddp_missing "\n  ${what}")
    string(APPEND ddp_missing_packages " ${debian_package}")
  endif()
endmacro()

set(ddp_compiler_will_do TRUE)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  set(ddp_compiler_will_do FALSE)
endif()
ddp_need(ddp_compiler_will_do "a C++20 compiler such as GCC 12, named in CXX; this is GCC ${CMAKE_CXX_COMPILER_VERSION}" g++)

if(ddp_compiler_will_do)
  include(CheckLinkerFlag)
  check_linker_flag(CXX -static-libstdc++ DDP_HAS_STATIC_LIBSTDCXX)
  ddp_need(DDP_HAS_STATIC_LIBSTDCXX "the static C++ library (libstdc++-static on Fedora and RHEL)" g++)
  if(NOT DDP_HAS_STATIC_LIBSTDCXX)
    unset(DDP_HAS_STATIC_LIBSTDCXX CACHE) # Look again next time.
  endif()
endif()

find_package(Threads REQUIRED)
find_package(Boost 1.81 QUIET)
ddp_need(Boost_FOUND "Boost 1.81 or later" libboost1.81-dev)
find_package(CLI11 2.1 QUIET)
ddp_need(CLI11_FOUND "CLI11 2.1 or later" libcli11-dev)
find_package(fmt 8.1 QUIET)
ddp_need(fmt_FOUND "fmt 8.1 or later" libfmt-dev)
find_package(nlohmann_json 3.11 QUIET)
ddp_need(nlohmann_json_FOUND "nlohmann/json 3.11 or later" nlohmann-json3-dev)
find_package(spdlog 1.9 QUIET)
ddp_need(spdlog_FOUND "spdlog 1.9 or later" libspdlog-dev)
find_package(Sodium QUIET)
ddp_need(Sodium_FOUND libsodium libsodium-dev)

if(ddp_missing)
  message(
    FATAL_ERROR
      "ddplaunch cannot be built without:${ddp_missing}\n"
      "On Debian 12, run:\n  apt-get install${ddp_missing_packages}\n"
      "If they are installed in a folder of their own, name it in CMAKE_PREFIX_PATH. "
      "Without root, put scripts/toolchain before this command, to build with packages from conda-forge.")
endif()

# Some packages have no static library. The programs then keep the shared one's folder, also once they are installed.
set(ddp_shared_libraries ${Sodium_LIBRARY} ${Boost_PROCESS_LIBRARIES})
list(FILTER ddp_shared_libraries EXCLUDE REGEX "\\.a$")
set(DDP_SHARED_LIBRARIES "${ddp_shared_libraries}" CACHE INTERNAL "What the launcher needs at run time, besides glibc")
foreach(library ${ddp_shared_libraries})
  message(STATUS "ddp: the launcher will need ${library} wherever it runs, as there is no static library beside it")
  get_filename_component(folder ${library} DIRECTORY)
  if(NOT folder MATCHES "^(/usr)?/lib")
    list(APPEND CMAKE_BUILD_RPATH ${folder})
    list(APPEND CMAKE_INSTALL_RPATH ${folder})
  endif()
endforeach()
