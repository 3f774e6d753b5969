"""The operator suite on OpenCL."""

import pytest

from engine import Options
from tests import operators


@pytest.mark.parametrize("name", operators.CASES)
def test_cpu_schedules(name):
    operators.build(name).check(Options("cl", threads=2))


def test_pictures():
    operators.check_pictures(Options("cl"))
