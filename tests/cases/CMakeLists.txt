ddp_scenarios(test_cases.py slow)
ddp_scenarios(test_counted_steps.py slow)
