libtarn_a_SOURCES += server/gc/delete.c
libtarn_a_SOURCES += server/gc/drive_page.c
libtarn_a_SOURCES += server/gc/drive_page.h
libtarn_a_SOURCES += server/gc/gc.c
libtarn_a_SOURCES += server/gc/gc.h
libtarn_a_SOURCES += server/gc/orphan.c
libtarn_a_SOURCES += server/gc/orphan.h
libtarn_a_SOURCES += server/gc/prove.c
