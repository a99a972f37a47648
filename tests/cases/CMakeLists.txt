ddp_scenarios(test_cases.py slow)
ddp_scenarios(test_step_clock.py slow)
