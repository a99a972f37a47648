ddp_unit_tests(checkpoint_tests SOURCES judge_test.cpp policy_test.cpp LIBRARIES ddp_launcher)

ddp_scenarios(test_faults.py slow)
ddp_scenarios(test_nodes.py)
ddp_scenarios(test_pytorch.py slow)
ddp_scenarios(test_resume.py)
ddp_scenarios(test_step_signals.py slow)
ddp_scenarios(test_writers.py)
