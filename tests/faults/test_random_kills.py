"""A short walk through the kinds of write while processes are killed."""

import pytest

from tests.support.mayhem import Mayhem
from tests.support.walk import Walk

pytestmark = pytest.mark.slow


def test_no_acknowledged_write_is_lost_and_no_other_is_half_stored(tmp_path):
    with Mayhem(tmp_path, with_celery=True, seed=1, chance=1, most=1) as site:
        Walk(site, seed=2).run(6)
    assert site.faults
