# scripts/ecosystem runs those in optional/.
ddp_scenarios(test_pytorch_features.py slow PRELOAD torch)
ddp_scenarios(test_shim.py)
ddp_scenarios(test_shim_torchrun.py slow)
ddp_scenarios(test_spawn.py slow)
