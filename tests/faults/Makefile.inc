# Loaded into servers by LD_PRELOAD. It runs before a sanitizer's runtime is up, so it ignores CFLAGS.
faults_sources = $(top_srcdir)/tests/faults/calls.c $(top_srcdir)/tests/faults/hard_disk.c \
    $(top_srcdir)/tests/faults/rules.c $(top_srcdir)/tests/faults/unsynced.c
EXTRA_DIST += $(faults_sources) tests/faults/faults.h
noinst_DATA = libfaults.so
MOSTLYCLEANFILES = libfaults.so

libfaults.so: $(faults_sources) $(top_srcdir)/tests/faults/faults.h
	$(AM_V_CCLD)$(CC) $(AM_CPPFLAGS) $(AM_CFLAGS) -O2 -g -fPIC -shared -fvisibility=hidden -o $@ $(faults_sources)
