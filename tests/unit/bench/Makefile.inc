check_PROGRAMS += tests/unit/bench/test_figures
tests_unit_bench_test_figures_LDADD = libtarn_tools.a $(LDADD)
