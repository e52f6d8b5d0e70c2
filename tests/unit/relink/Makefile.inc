check_PROGRAMS += tests/unit/relink/test_relink
tests_unit_relink_test_relink_SOURCES = tests/unit/relink/test_relink.c $(lake_sources)
tests_unit_relink_test_relink_LDFLAGS = $(lake_ldflags)
