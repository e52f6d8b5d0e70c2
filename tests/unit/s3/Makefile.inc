check_PROGRAMS += tests/unit/s3/test_parsers
check_PROGRAMS += tests/unit/s3/test_xml
check_PROGRAMS += tests/unit/s3/test_head
check_PROGRAMS += tests/unit/s3/test_access_log
check_PROGRAMS += tests/unit/s3/test_policy
check_PROGRAMS += tests/unit/s3/test_service
check_PROGRAMS += tests/unit/s3/test_signature
EXTRA_DIST += tests/unit/s3/heads.h
