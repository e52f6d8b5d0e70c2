libtarn_a_SOURCES += include/tarn/upkeep.h
libtarn_a_SOURCES += server/jobs/jobs.c
