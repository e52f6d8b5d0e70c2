check_PROGRAMS += tests/unit/drive/test_codecs
check_PROGRAMS += tests/unit/drive/test_folder
check_PROGRAMS += tests/unit/drive/test_queue
check_PROGRAMS += tests/unit/drive/test_shards
check_PROGRAMS += tests/unit/drive/test_speed
check_PROGRAMS += tests/unit/drive/test_trails

drive_rig = tests/unit/drive/rig.c tests/unit/drive/rig.h
drive_rig_wraps = -Wl,--wrap=disk_write,--wrap=disk_sync,--wrap=disk_read,--wrap=disk_read_cached \
    -Wl,--wrap=disk_read_ahead,--wrap=disk_write_back,--wrap=disk_start_write_back \
    -Wl,--wrap=disk_space,--wrap=fallocate,--wrap=clock_monotonic_us
tests_unit_drive_test_folder_SOURCES = tests/unit/drive/test_folder.c $(drive_rig)
tests_unit_drive_test_folder_LDFLAGS = $(drive_rig_wraps)
tests_unit_drive_test_shards_SOURCES = tests/unit/drive/test_shards.c $(drive_rig)
tests_unit_drive_test_shards_LDFLAGS = $(drive_rig_wraps)
