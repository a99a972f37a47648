ddp_unit_tests(diagnosis_tests SOURCES failure_rules_test.cpp hang_policy_test.cpp hang_rules_test.cpp views_test.cpp
               LIBRARIES ddp_launcher)

foreach(subject causes doctor page past_runs reports status)
  ddp_scenarios(test_${subject}.py)
endforeach()
ddp_scenarios(test_hangs.py PRELOAD json)
ddp_scenarios(test_nccl_shaped_hangs.py slow)
ddp_scenarios(test_pytorch_causes.py slow PRELOAD torch)
ddp_scenarios(test_pytorch_hangs.py slow PRELOAD torch)
if(DDP_TEST_OTHER_PYTHONS MATCHES pytorch-2.3)
  ddp_scenarios(test_pytorch_2_3.py slow PRELOAD torch)
endif()
