libtarn_a_SOURCES += server/tidy/tidy.c
libtarn_a_SOURCES += server/tidy/tidy.h
