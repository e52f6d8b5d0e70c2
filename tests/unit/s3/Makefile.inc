check_PROGRAMS += tests/unit/s3/test_parsers
check_PROGRAMS += tests/unit/s3/test_xml
