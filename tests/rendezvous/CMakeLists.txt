ddp_unit_tests(store_tests SOURCES store_client_test.cpp store_memory_test.cpp store_parser_test.cpp LIBRARIES ddp_store)
ddp_unit_tests(membership_tests SOURCES membership_test.cpp silence_test.cpp succession_test.cpp LIBRARIES ddp_simulation)
ddp_scenarios(test_store_wire.py)
ddp_scenarios(test_store_pytorch.py slow)
