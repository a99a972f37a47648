set(DDP_TEST_WHEEL "" CACHE FILEPATH "The wheel that scripts/wheel built")
set(DDP_TEST_WHEEL_TOOLCHAIN "" CACHE PATH "The compiler that it used, with the old glibc")
set(DDP_TEST_BUILD_WHEELS "" CACHE PATH "A folder with the wheels that pip needs to build from source")

ddp_scenarios(test_completion.py slow)
ddp_scenarios(test_flag_pages.py slow)
ddp_scenarios(test_packages.py slow)
ddp_scenarios(test_pip.py slow)
ddp_scenarios(test_toolchain.py slow)
