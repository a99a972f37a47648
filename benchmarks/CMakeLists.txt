# The workers and peers that scripts/bench runs, in bench-bin/.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench-bin)

add_executable(bare-spawn programs/bare_spawn.cpp)
add_executable(crash-once programs/crash_once.cpp)
add_executable(store-load programs/store_load.cpp)
target_link_libraries(store-load PRIVATE ddp_store)
add_executable(ddp-calls programs/ddp_calls.cpp)
target_link_libraries(ddp-calls PRIVATE ddp::collectives)
add_custom_target(benchmarks DEPENDS ddplaunch ddp-bench ddp-calls bare-spawn crash-once store-load)

# By name, since FindMPI may choose MPICH, which is here only for its launcher.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPENMPI QUIET IMPORTED_TARGET ompi-c)
endif()
if(OPENMPI_FOUND)
  add_executable(mpi-calls programs/mpi_calls.cpp)
  target_compile_definitions(mpi-calls PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(mpi-calls PRIVATE PkgConfig::OPENMPI)
  add_dependencies(benchmarks mpi-calls)
endif()
