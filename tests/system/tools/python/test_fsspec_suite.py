"""fsspec's own tests of a file system."""

import posixpath

import pytest
from fsspec.tests import abstract

from harness.tarnfs import file_system


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, deployment):
        return file_system(*deployment.nodes, skip_instance_cache=False)  # A new one costs more than a test.

    @pytest.fixture
    def fs_join(self):
        return posixpath.join

    @pytest.fixture
    def fs_path(self, bucket):
        return bucket

    @pytest.fixture
    def supports_empty_directories(self):
        return False


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass
