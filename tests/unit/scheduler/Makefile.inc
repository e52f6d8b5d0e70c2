check_PROGRAMS += tests/unit/scheduler/test_scheduler
tests_unit_scheduler_test_scheduler_SOURCES = tests/unit/scheduler/test_scheduler.c $(lake_sources)
tests_unit_scheduler_test_scheduler_LDFLAGS = $(lake_ldflags) -Wl,--wrap=scheduler_pause
