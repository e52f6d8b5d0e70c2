# The link is the test: every object of tools/, with whatever they use of libtarn.a, and no RocksDB.
check_PROGRAMS += tests/unit/tools/links_alone
tests_unit_tools_links_alone_LDFLAGS = -Wl,--whole-archive,libtarn_tools.a,--no-whole-archive
tests_unit_tools_links_alone_LDADD = libtarn.a $(DEPS_LIBS:-lrocksdb=) -lm
EXTRA_tests_unit_tools_links_alone_DEPENDENCIES = libtarn_tools.a
