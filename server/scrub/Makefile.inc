libtarn_a_SOURCES += server/scrub/drive.c
libtarn_a_SOURCES += server/scrub/progress.c
libtarn_a_SOURCES += server/scrub/progress.h
libtarn_a_SOURCES += server/scrub/scrub.c
libtarn_a_SOURCES += server/scrub/scrub.h
