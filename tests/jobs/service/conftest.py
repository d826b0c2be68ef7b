import pytest

from somebus_sim.jobs.service.store.database import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)
