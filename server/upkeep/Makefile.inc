libtarn_a_SOURCES += include/tarn/upkeep.h
