libtarn_a_SOURCES += include/tarn/scheduler.h
libtarn_a_SOURCES += server/scheduler/saved_state.c
libtarn_a_SOURCES += server/scheduler/scheduler.c
libtarn_a_SOURCES += server/scheduler/state.h
libtarn_a_SOURCES += server/scheduler/tasks.c
