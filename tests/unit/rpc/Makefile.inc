check_PROGRAMS += tests/unit/rpc/test_peers
