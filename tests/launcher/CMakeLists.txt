ddp_test_program(as_old_kernel as_old_kernel.cpp)

ddp_unit_tests(launcher_tests SOURCES line_mux_test.cpp planning_test.cpp private_folder_test.cpp supervision_test.cpp
               LIBRARIES ddp_launcher)

foreach(subject cleanup event_loop hold limits output preload preload_auto stalls tmp_cleaner)
  ddp_scenarios(test_${subject}.py)
endforeach()
foreach(subject restarts signals terminal)
  ddp_scenarios(test_${subject}.py PRELOAD json)
endforeach()
ddp_scenarios(test_progress_bars.py slow)
