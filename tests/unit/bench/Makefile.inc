check_PROGRAMS += tests/unit/bench/test_figures
