# Finds Boost's headers, in the system or under Boost_ROOT. CMake's own module is gone from CMake 4, and packages that
# hold only the headers have no BoostConfig.cmake. Defines Boost_FOUND, Boost_VERSION and Boost_INCLUDE_DIRS, and in
# Boost_PROCESS_LIBRARIES what Boost.Process needs, which is nothing before 1.86.

find_path(Boost_INCLUDE_DIR boost/version.hpp HINTS ${BOOST_ROOT} ENV BOOST_ROOT ${Boost_DIR}/../../..
          PATH_SUFFIXES include)
if(EXISTS ${Boost_INCLUDE_DIR}/boost/version.hpp)
  file(STRINGS ${Boost_INCLUDE_DIR}/boost/version.hpp Boost_VERSION REGEX "^#define BOOST_LIB_VERSION ")
  string(REGEX REPLACE ".*\"([0-9]+)_([0-9]+).*" "\\1.\\2" Boost_VERSION "${Boost_VERSION}")
endif()

set(Boost_INCLUDE_DIRS ${Boost_INCLUDE_DIR})
set(boost_required Boost_INCLUDE_DIR)
if(Boost_VERSION VERSION_GREATER_EQUAL 1.86)
  find_library(Boost_PROCESS_LIBRARY NAMES libboost_process.a boost_process NAMES_PER_DIR HINTS ${Boost_INCLUDE_DIR}/..
               PATH_SUFFIXES lib lib64 stage/lib)
  set(Boost_PROCESS_LIBRARIES ${Boost_PROCESS_LIBRARY})
  list(APPEND boost_required Boost_PROCESS_LIBRARY)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Boost REQUIRED_VARS ${boost_required} VERSION_VAR Boost_VERSION)
if(NOT Boost_FOUND)
  unset(Boost_INCLUDE_DIR CACHE) # Look again next time, when a newer one may be there.
endif()
