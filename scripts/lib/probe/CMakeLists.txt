# Configures only if the launcher's dependencies are there, or else the one that PACKAGE names. See toolchain.sh.
cmake_minimum_required(VERSION 3.22)
project(probe LANGUAGES CXX)

if(PACKAGE)
  find_package(${PACKAGE} REQUIRED CONFIG)
else()
  list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/../../../cmake)
  include(Dependencies)
endif()
