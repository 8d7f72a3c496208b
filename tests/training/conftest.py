import pytest

import lensrecon
from tests.support.training import TINY_SIZE


@pytest.fixture(scope="session")
def tiny_pairs(tmp_path_factory):
    """Two training pairs and one validation pair, in a directory named `pairs`."""
    return lensrecon.simulate(tmp_path_factory.mktemp("tiny") / "pairs", size=TINY_SIZE, count=3, mismatch=1)
