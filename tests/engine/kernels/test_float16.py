"""Arm's fast math on all the reference photos, which would take hours under emulation.

Its kernels run on this processor, where LLVM rounds to float16 after each operation.
"""

import pytest

from engine.networks import BUILT_IN
from tests.cpu_harness import instruction_set
from tests.shared import test_reference
from tests.shared.conftest import reference  # noqa: F401


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_agreement_with_timm(reference, name):  # noqa: F811
    with instruction_set("NEON tiles"):
        test_reference.test_agreement_with_timm(reference, name, "fast-math", 1)
