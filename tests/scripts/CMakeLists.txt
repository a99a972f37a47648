ddp_scenarios(test_checks.py slow)
