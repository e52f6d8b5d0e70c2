libtarn_a_SOURCES += include/tarn/backup.h
libtarn_a_SOURCES += server/backup/file.c
libtarn_a_SOURCES += server/backup/file.h
libtarn_a_SOURCES += server/backup/key.c
libtarn_a_SOURCES += server/backup/key.h
libtarn_a_SOURCES += server/backup/restore.c
libtarn_a_SOURCES += server/backup/save.c
