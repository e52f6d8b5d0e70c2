libtarn_a_SOURCES += include/tarn/admin.h
libtarn_a_SOURCES += server/admin/bucket.c
libtarn_a_SOURCES += server/admin/call.c
libtarn_a_SOURCES += server/admin/call.h
libtarn_a_SOURCES += server/admin/keys.c
libtarn_a_SOURCES += server/admin/routes.c
libtarn_a_SOURCES += server/admin/status.c
