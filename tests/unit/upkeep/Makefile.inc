check_PROGRAMS += tests/unit/upkeep/test_balance
tests_unit_upkeep_test_balance_SOURCES = tests/unit/upkeep/test_balance.c $(CLUSTER_FIXTURE)

check_PROGRAMS += tests/unit/upkeep/test_crew
tests_unit_upkeep_test_crew_SOURCES = tests/unit/upkeep/test_crew.c $(lake_sources)
tests_unit_upkeep_test_crew_LDFLAGS = $(lake_ldflags) -Wl,--wrap=repair_pause

check_PROGRAMS += tests/unit/upkeep/test_reclaim
tests_unit_upkeep_test_reclaim_SOURCES = tests/unit/upkeep/test_reclaim.c $(lake_sources)
tests_unit_upkeep_test_reclaim_LDFLAGS = $(lake_ldflags) -Wl,--wrap=ticker_pause,--wrap=ownership_prove,--wrap=blob_refs_visit
