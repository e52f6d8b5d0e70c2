CLUSTER_FIXTURE = tests/unit/cluster/fixture.c tests/unit/cluster/fixture.h

check_PROGRAMS += tests/unit/cluster/test_codec
tests_unit_cluster_test_codec_SOURCES = tests/unit/cluster/test_codec.c $(CLUSTER_FIXTURE)
check_PROGRAMS += tests/unit/cluster/test_edition
tests_unit_cluster_test_edition_SOURCES = tests/unit/cluster/test_edition.c $(CLUSTER_FIXTURE)
tests_unit_cluster_test_edition_LDFLAGS = -Wl,--wrap=kv_batch_commit
check_PROGRAMS += tests/unit/cluster/test_embedded
tests_unit_cluster_test_embedded_SOURCES = tests/unit/cluster/test_embedded.c $(CLUSTER_FIXTURE)
check_PROGRAMS += tests/unit/cluster/test_placement
tests_unit_cluster_test_placement_SOURCES = tests/unit/cluster/test_placement.c $(CLUSTER_FIXTURE)
check_PROGRAMS += tests/unit/cluster/test_plan
tests_unit_cluster_test_plan_SOURCES = tests/unit/cluster/test_plan.c $(CLUSTER_FIXTURE)
check_PROGRAMS += tests/unit/cluster/test_mover
tests_unit_cluster_test_mover_SOURCES = tests/unit/cluster/test_mover.c $(lake_sources)
tests_unit_cluster_test_mover_LDFLAGS = $(lake_ldflags)
check_PROGRAMS += tests/unit/cluster/test_reform
tests_unit_cluster_test_reform_SOURCES = tests/unit/cluster/test_reform.c $(CLUSTER_FIXTURE)

# For bench/catalog, which builds it.
EXTRA_PROGRAMS = tests/unit/cluster/fill_catalog
tests_unit_cluster_fill_catalog_SOURCES = tests/unit/cluster/fill_catalog.c
