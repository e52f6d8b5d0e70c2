check_PROGRAMS += tests/unit/erasure/test_digest
