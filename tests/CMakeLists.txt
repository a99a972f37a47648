# A version here would refuse the other major version.
find_package(Catch2 QUIET)
if(NOT Catch2_FOUND OR Catch2_VERSION VERSION_LESS 2.13)
  message(FATAL_ERROR "The tests need Catch2 2.13 or later. Run scripts/test, which fetches it, "
                      "or configure with -DDDP_BUILD_TESTS=OFF.")
endif()
include(Catch)

set(DDP_TEST_PYTHON "" CACHE FILEPATH "A Python with PyTorch and scikit-learn, for the workers of tests")
set(DDP_TEST_OTHER_PYTHONS "" CACHE STRING "Pythons with other PyTorch versions, separated by colons")
find_program(DDP_PYTEST pytest)
find_program(DDP_PROMTOOL promtool)

ddp_library(ddp_test_support STATIC support/temporary_folder.cpp)
if(TARGET Catch2::Catch2WithMain)
  target_link_libraries(ddp_test_support PUBLIC Catch2::Catch2WithMain)
else()
  # Most packages of Catch2 2 hold only its header.
  file(CONFIGURE OUTPUT catch_main.cpp CONTENT "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n")
  target_sources(ddp_test_support PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/catch_main.cpp)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/catch_main.cpp PROPERTIES COMPILE_OPTIONS -O0)
  target_link_libraries(ddp_test_support PUBLIC Catch2::Catch2)
endif()
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_include_directories(ddp_test_support PUBLIC support/catch3)
endif()

# ddp_unit_tests(NAME SOURCES ... LIBRARIES ...): a Catch2 program, each case a CTest test. The sanitizer build leaves
# out cases with the tag [slow].
function(ddp_unit_tests name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  ddp_join_folders(${name})
  target_link_libraries(${name} PRIVATE ddp_test_support ${arg_LIBRARIES})
  # Optimising Catch2's macros takes far longer than it saves.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  if(DDP_SANITIZERS)
    set(cases TEST_SPEC "~[slow]")
  endif()
  catch_discover_tests(${name} ${cases} TEST_PREFIX "${name}: " PROPERTIES TIMEOUT 300 LABELS unit)
endfunction()

# ddp_test_program(NAME SOURCES...): a program that tests run, in test-bin/.
function(ddp_test_program name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
endfunction()

# ddp_scenarios(FILE [slow] [PRELOAD modules]): a pytest file as one CTest test. The sanitizer build leaves out slow ones.
# With PRELOAD, a second and slow test runs it with warm workers.
function(ddp_scenarios file)
  cmake_parse_arguments(arg "" PRELOAD "" ${ARGN})
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/tests ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  add_test(NAME ${name} COMMAND ${DDP_PYTEST} ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set(environment DDP_BUILD_DIR=${PROJECT_BINARY_DIR} DDP_TEST_PYTHON=${DDP_TEST_PYTHON}
                  DDP_TEST_OTHER_PYTHONS=${DDP_TEST_OTHER_PYTHONS} DDP_TEST_SANITIZERS=${DDP_SANITIZERS}
                  DDP_TEST_PROMTOOL=${DDP_PROMTOOL})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1500 LABELS "scenario;${arg_UNPARSED_ARGUMENTS}"
                                          ENVIRONMENT "${environment}")
  if(arg_PRELOAD)
    add_test(NAME ${name}:warm COMMAND ${DDP_PYTEST} ${CMAKE_CURRENT_SOURCE_DIR}/${file})
    set_tests_properties(${name}:warm PROPERTIES TIMEOUT 1500 LABELS "scenario;slow"
                                                 ENVIRONMENT "${environment};DDP_TEST_PRELOAD=${arg_PRELOAD}")
  endif()
endfunction()

add_subdirectory(apps)
add_subdirectory(benchmarks)
add_subdirectory(cases)
add_subdirectory(checkpoints)
add_subdirectory(cluster)
add_subdirectory(collectives)
add_subdirectory(diagnosis)
add_subdirectory(ecosystem)
add_subdirectory(fuzz)
add_subdirectory(gpu)
if(DDP_HAS_NCCL AND NOT DDP_SANITIZERS)
  add_subdirectory(gpu_check)
endif()
add_subdirectory(install)
add_subdirectory(launcher)
add_subdirectory(manual)
add_subdirectory(pace)
add_subdirectory(python)
add_subdirectory(rendezvous)
add_subdirectory(scripts)
add_subdirectory(simulation)
