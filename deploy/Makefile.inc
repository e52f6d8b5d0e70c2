# The tarball takes every tracked file, so that no list has to follow the docs, scripts and tests.
dist-hook:
	$(top_srcdir)/deploy/list-files >$(distdir)/MANIFEST
	while read -r file; do \
	    test -e "$(distdir)/$$file" || { $(MKDIR_P) "$(distdir)/$$(dirname "$$file")" && \
	        cp -p "$(top_srcdir)/$$file" "$(distdir)/$$file"; } || exit; \
	done <$(distdir)/MANIFEST

completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = deploy/manual/tarn

install-data-local: tarn$(EXEEXT)
	$(MKDIR_P) "$(DESTDIR)$(mandir)/man1"
	$(top_srcdir)/deploy/manual/man-page ./tarn$(EXEEXT) >"$(DESTDIR)$(mandir)/man1/tarn.1"
	chmod 644 "$(DESTDIR)$(mandir)/man1/tarn.1"

uninstall-local:
	rm -f "$(DESTDIR)$(mandir)/man1/tarn.1"
