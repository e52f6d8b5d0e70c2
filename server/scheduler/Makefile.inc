libtarn_a_SOURCES += server/scheduler/tasks.c
