check_PROGRAMS += tests/unit/http/test_server
