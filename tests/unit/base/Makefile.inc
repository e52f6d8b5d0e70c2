EXTRA_DIST += tests/unit/folders.h
EXTRA_DIST += tests/unit/single_node.h
EXTRA_DIST += tests/unit/unit.h

check_PROGRAMS += tests/unit/base/test_text
check_PROGRAMS += tests/unit/base/test_field
check_PROGRAMS += tests/unit/base/test_pool
check_PROGRAMS += tests/unit/base/test_schema
