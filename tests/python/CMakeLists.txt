ddp_scenarios(test_inspector.py slow)
ddp_scenarios(test_warm_worker.py slow)
ddp_scenarios(test_imports.py slow)
ddp_scenarios(test_step_clock.py slow)
