check_PROGRAMS += tests/unit/erasure/test_digest
check_PROGRAMS += tests/unit/erasure/test_erasure
tests_unit_erasure_test_erasure_SOURCES = tests/unit/erasure/test_erasure.c
