libtarn_a_SOURCES += include/tarn/upkeep.h
libtarn_a_SOURCES += server/upkeep/lifecycle.c
libtarn_a_SOURCES += server/upkeep/lifecycle.h
libtarn_a_SOURCES += server/upkeep/reclaim.c
libtarn_a_SOURCES += server/upkeep/reclaim.h
libtarn_a_SOURCES += server/upkeep/reclaim_delete.c
libtarn_a_SOURCES += server/upkeep/reclaim_prove.c
libtarn_a_SOURCES += server/upkeep/upkeep.c
