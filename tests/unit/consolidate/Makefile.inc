check_PROGRAMS += tests/unit/consolidate/test_batches
tests_unit_consolidate_test_batches_SOURCES = tests/unit/consolidate/test_batches.c $(lake_sources)
tests_unit_consolidate_test_batches_LDFLAGS = $(lake_ldflags)
