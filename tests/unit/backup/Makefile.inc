check_PROGRAMS += tests/unit/backup/test_file
