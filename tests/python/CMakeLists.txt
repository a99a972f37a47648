ddp_scenarios(test_inspector.py slow)
ddp_scenarios(test_warm_worker.py slow)
