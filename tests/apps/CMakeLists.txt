ddp_scenarios(test_command_line.py)
ddp_scenarios(test_pytorch.py slow PRELOAD torch)
ddp_scenarios(test_torchrun_flags.py slow)
ddp_scenarios(test_preload_pytorch.py slow)
