libtarn_a_SOURCES += include/tarn/erasure.h
libtarn_a_SOURCES += erasure/coder.c
libtarn_a_SOURCES += erasure/frame.c
libtarn_a_SOURCES += erasure/geometry.c
