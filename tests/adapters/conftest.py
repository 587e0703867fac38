import gc

import pytest
from support.local_ray import local_ray


@pytest.fixture(scope="session")
def ray_cluster():
    with local_ray():
        yield


@pytest.fixture(autouse=True)
def _freeze_gc():
    """Trainers collect garbage at every fit, which is slow with all the frameworks loaded."""
    gc.freeze()
    yield
    gc.unfreeze()
