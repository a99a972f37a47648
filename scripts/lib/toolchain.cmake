# CMake's settings for the toolchain from conda-forge. toolchain.sh copies this file into the toolchain's folder.

set(CMAKE_C_COMPILER ${CMAKE_CURRENT_LIST_DIR}/commands/cc CACHE FILEPATH "" FORCE)
set(CMAKE_CXX_COMPILER ${CMAKE_CURRENT_LIST_DIR}/commands/c++ CACHE FILEPATH "" FORCE)
set(DDP_BUNDLED_LICENSES ${CMAKE_CURRENT_LIST_DIR}/licenses)
# For C programs that link the library. The system's shared one may be older.
set(DDP_CXX_RUNTIME -l:libstdc++.a)

# The system's libraries, and the settings of a module or an active conda environment, are for another compiler.
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
set(Boost_ROOT ${CMAKE_CURRENT_LIST_DIR})
foreach(variable CFLAGS CXXFLAGS LDFLAGS)
  unset(ENV{${variable}})
endforeach()
list(PREPEND CMAKE_PREFIX_PATH ${CMAKE_CURRENT_LIST_DIR})

file(GLOB cross_machine RELATIVE ${CMAKE_CURRENT_LIST_DIR}/cross ${CMAKE_CURRENT_LIST_DIR}/cross/*)
if(cross_machine)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR ${cross_machine})
  list(PREPEND CMAKE_PREFIX_PATH ${CMAKE_CURRENT_LIST_DIR}/cross/${cross_machine})
endif()
