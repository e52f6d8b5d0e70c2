check_PROGRAMS += tests/unit/admin/test_file
