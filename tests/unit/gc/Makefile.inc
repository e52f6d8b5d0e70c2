check_PROGRAMS += tests/unit/gc/test_gc
tests_unit_gc_test_gc_SOURCES = tests/unit/gc/test_gc.c $(lake_sources)
tests_unit_gc_test_gc_LDFLAGS = $(lake_ldflags) -Wl,--wrap=scheduler_pause,--wrap=blob_refs_check,--wrap=blob_refs_visit

check_PROGRAMS += tests/unit/gc/test_extents
tests_unit_gc_test_extents_SOURCES = tests/unit/gc/test_extents.c $(lake_sources)
tests_unit_gc_test_extents_LDFLAGS = $(lake_ldflags) -Wl,--wrap=filer_put,--wrap=register_read
