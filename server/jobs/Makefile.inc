libtarn_a_SOURCES += include/tarn/jobs.h
libtarn_a_SOURCES += server/jobs/jobs.c
