libtarn_a_SOURCES += server/node/upgrade.c
libtarn_a_SOURCES += server/node/upgrade.h
