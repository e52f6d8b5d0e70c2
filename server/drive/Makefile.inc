libtarn_a_SOURCES += include/tarn/drive.h
libtarn_a_SOURCES += include/tarn/shard.h
libtarn_a_SOURCES += include/tarn/shard_calls.h
