check_PROGRAMS += tests/unit/repair/test_rebalance
tests_unit_repair_test_rebalance_SOURCES = tests/unit/repair/test_rebalance.c $(CATALOG_FIXTURE)
