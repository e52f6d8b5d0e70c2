libtarn_a_SOURCES += server/node/renewal.c
libtarn_a_SOURCES += server/node/renewal.h
libtarn_a_SOURCES += server/node/testimony.c
libtarn_a_SOURCES += server/node/testimony.h
libtarn_a_SOURCES += server/node/upgrade.c
libtarn_a_SOURCES += server/node/upgrade.h
