BLOB_SAMPLE = tests/unit/blob/sample.c tests/unit/blob/sample.h
BLOB_WORLD = tests/unit/blob/world.c tests/unit/blob/world.h

check_PROGRAMS += tests/unit/blob/test_blob_reader
tests_unit_blob_test_blob_reader_SOURCES = tests/unit/blob/test_blob_reader.c $(BLOB_SAMPLE) $(BLOB_WORLD)
check_PROGRAMS += tests/unit/blob/test_blob_writer
tests_unit_blob_test_blob_writer_SOURCES = tests/unit/blob/test_blob_writer.c $(BLOB_SAMPLE) $(BLOB_WORLD)
check_PROGRAMS += tests/unit/blob/test_blob_concat
tests_unit_blob_test_blob_concat_SOURCES = tests/unit/blob/test_blob_concat.c $(BLOB_SAMPLE) $(BLOB_WORLD)
check_PROGRAMS += tests/unit/blob/test_blob_cluster
tests_unit_blob_test_blob_cluster_SOURCES = tests/unit/blob/test_blob_cluster.c $(BLOB_SAMPLE)
check_PROGRAMS += tests/unit/blob/test_pins
tests_unit_blob_test_pins_SOURCES = tests/unit/blob/test_pins.c $(drive_rig)
tests_unit_blob_test_pins_LDFLAGS = $(drive_rig_wraps)
