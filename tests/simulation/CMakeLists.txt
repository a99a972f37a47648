ddp_library(ddp_simulation STATIC faults.cpp harmless.cpp network.cpp referee.cpp simulated_job.cpp storm.cpp)
target_link_libraries(ddp_simulation PUBLIC ddp_rendezvous)

add_library(simulate_main OBJECT main.cpp)
target_link_libraries(simulate_main PUBLIC ddp_simulation)
ddp_test_program(simulate)
target_link_libraries(simulate PRIVATE simulate_main)

# plant_bug(NAME FILE OLD NEW): the simulation over a copy of one real source, with one piece of text replaced.
function(plant_bug name file old new)
  set(source ${PROJECT_SOURCE_DIR}/rendezvous/protocol/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  string(FIND "${text}" "${old}" position)
  if(position EQUAL -1)
    message(FATAL_ERROR "${file} no longer has '${old}'; plant the bug '${name}' in what has replaced it")
  endif()
  string(REPLACE "${old}" "${new}" text "${text}")
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "@text@" @ONLY)
  ddp_test_program(simulate-${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(simulate-${name} PRIVATE simulate_main)
  set_target_properties(simulate-${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

if(NOT DDP_SANITIZERS)
  plant_bug(lease-outlasts-majority coordinator/job_state.cpp "grant(id, in_charge_until(), now)"
            "grant(id, is_in_charge(now) ? kNever : in_charge_until(), now)")
  plant_bug(lease-for-any-attempt coordinator/job_state.cpp "  send(id, pong)"
            "  if (holders.contains(id)) { pong.attempt = holders.at(id); pong.lease = pong.promise; } send(id, pong)")
  plant_bug(silence-counts-as-death coordinator/liveness.cpp "if (gains) return lapsed_at"
            "if (gains || job_.has_majority()) return lapsed_at")
endif()

ddp_scenarios(test_simulation.py)
