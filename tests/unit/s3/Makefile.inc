check_PROGRAMS += tests/unit/s3/request/test_parsers
check_PROGRAMS += tests/unit/s3/protocol/test_xml
check_PROGRAMS += tests/unit/s3/request/test_head
check_PROGRAMS += tests/unit/s3/test_access_log
check_PROGRAMS += tests/unit/s3/policy/test_policy
check_PROGRAMS += tests/unit/s3/test_service
check_PROGRAMS += tests/unit/s3/auth/test_signature
EXTRA_DIST += tests/unit/s3/request/heads.h
