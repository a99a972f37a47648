# The project that scripts/fuzz builds with Clang. It stands apart, so that a target compiles only its own parser.
cmake_minimum_required(VERSION 3.25)
project(ddp_fuzzers LANGUAGES CXX)

find_package(Boost 1.81 REQUIRED CONFIG)
find_package(fmt 8.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

get_filename_component(root ../../.. ABSOLUTE)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
include_directories(${root} ${root}/collectives/include)
link_libraries(Boost::headers fmt::fmt-header-only nlohmann_json::nlohmann_json)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options(-O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -ffunction-sections)
# Functions that a target never calls are dropped, and so need no further sources.
add_link_options(-fsanitize=fuzzer,address,undefined LINKER:--gc-sections,-z,start-stop-gc)

add_library(text OBJECT ${root}/base/text.cpp)

# fuzzer(NAME SOURCES...): the target in ../NAME.cpp, with those sources of the project.
function(fuzzer name)
  list(TRANSFORM ARGN PREPEND ${root}/)
  add_executable(${name} entry.cpp ../${name}.cpp ${ARGN})
  target_compile_definitions(${name} PRIVATE DDP_FUZZ_TARGET=${name})
  target_link_libraries(${name} PRIVATE text)
endfunction()

file(GLOB_RECURSE protocol CONFIGURE_DEPENDS RELATIVE ${root} ${root}/rendezvous/protocol/*.cpp)
list(FILTER protocol EXCLUDE REGEX "election|local_roles|participant|search")
fuzzer(agent_messages ${protocol} base/exit_status.cpp base/net/address.cpp)
fuzzer(checkpoint collectives/data_parallel/checkpoint_format.cpp)
fuzzer(elf launcher/spec/elf.cpp)
fuzzer(host_list base/scheduler/host_list.cpp)
file(GLOB readers CONFIGURE_DEPENDS RELATIVE ${root} ${root}/launcher/history/*.cpp ${root}/launcher/page/*.cpp)
list(FILTER readers EXCLUDE REGEX run_folder)
fuzzer(log_folder ${readers} launcher/metrics/statistics.cpp launcher/output/text_table.cpp)
configure_file(${root}/launcher/page/style.cpp.in page_style.cpp @ONLY) # With an empty style.
target_sources(log_folder PRIVATE page_style.cpp)
fuzzer(saved_files launcher/checkpoints/file_format.cpp launcher/checkpoints/order.cpp launcher/checkpoints/record.cpp
       launcher/scheduler/time_left.cpp launcher/spec/checkpoint_spec.cpp)
fuzzer(store_requests rendezvous/store/request_parser.cpp rendezvous/store/state.cpp)
fuzzer(worker_reports launcher/metrics/lines.cpp launcher/metrics/metrics_merger.cpp launcher/events/json_files.cpp
       launcher/diagnosis/collective_timeout.cpp launcher/diagnosis/stderr_tail.cpp launcher/diagnosis/frame.cpp
       launcher/diagnosis/hook_note.cpp launcher/monitor/python_probe.cpp launcher/pace/profile.cpp
       base/exit_status.cpp)
