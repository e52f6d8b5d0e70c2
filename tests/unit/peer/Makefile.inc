check_PROGRAMS += tests/unit/peer/test_peers
