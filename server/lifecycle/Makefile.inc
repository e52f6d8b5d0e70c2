libtarn_a_SOURCES += server/lifecycle/lifecycle.c
libtarn_a_SOURCES += server/lifecycle/lifecycle.h
