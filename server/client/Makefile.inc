libtarn_a_SOURCES += include/tarn/client.h
libtarn_a_SOURCES += server/client/account.c
libtarn_a_SOURCES += server/client/account.h
libtarn_a_SOURCES += server/client/admin.c
libtarn_a_SOURCES += server/client/client.c
libtarn_a_SOURCES += server/client/request.h
libtarn_a_SOURCES += server/client/sign.c
libtarn_a_SOURCES += server/client/sign.h
