import os

import pytest

# The tests run in several processes, whose BLAS threads would only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def same_numbers_in_any_order(request):
    """A module's shared `rng` starts anew for each test, whichever ran before it in its process."""
    if rng := getattr(request.module, "rng", None):
        rng.bit_generator.state = type(rng.bit_generator)(1).state
