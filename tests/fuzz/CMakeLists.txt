# The targets without libFuzzer, on their seeds. scripts/fuzz builds libfuzzer/ instead.
ddp_unit_tests(
  fuzz_tests
  SOURCES agent_messages.cpp checkpoint.cpp elf.cpp host_list.cpp log_folder.cpp replay_test.cpp saved_files.cpp
          store_requests.cpp worker_reports.cpp
  LIBRARIES ddp_collectives ddp_launcher nlohmann_json::nlohmann_json)
target_include_directories(fuzz_tests SYSTEM PRIVATE ${Boost_INCLUDE_DIRS})
set_source_files_properties(replay_test.cpp PROPERTIES COMPILE_DEFINITIONS
                                                       DDP_FUZZ_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")

# So that it is in compile_commands.json.
add_library(fuzz_entry_source OBJECT EXCLUDE_FROM_ALL libfuzzer/entry.cpp)
target_compile_definitions(fuzz_entry_source PRIVATE DDP_FUZZ_TARGET=host_list)
