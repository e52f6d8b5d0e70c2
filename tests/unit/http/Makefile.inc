check_PROGRAMS += tests/unit/http/test_proxies
check_PROGRAMS += tests/unit/http/test_server
check_PROGRAMS += tests/unit/http/test_tls
