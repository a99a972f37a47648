ddp_unit_tests(pace_tests SOURCES ledger_test.cpp pace_test.cpp LIBRARIES ddp_launcher)

ddp_scenarios(test_ledger.py)
ddp_scenarios(test_profile.py slow)
ddp_scenarios(test_slow_rank.py slow)
