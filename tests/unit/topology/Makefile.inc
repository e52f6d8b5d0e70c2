check_PROGRAMS += tests/unit/topology/test_placement
tests_unit_topology_test_placement_SOURCES = tests/unit/topology/test_placement.c $(CATALOG_FIXTURE)
check_PROGRAMS += tests/unit/topology/test_plan
tests_unit_topology_test_plan_SOURCES = tests/unit/topology/test_plan.c $(CATALOG_FIXTURE)
check_PROGRAMS += tests/unit/topology/test_reform
tests_unit_topology_test_reform_SOURCES = tests/unit/topology/test_reform.c $(CATALOG_FIXTURE)
