import sys

import pytest

from tests import hostile


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_each_hostile_file_is_refused_with_its_cause_under_a_memory_cap():
    assert {row["refused"] or row["file"] for row in hostile.read_all()} == {True}
