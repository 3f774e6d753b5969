import pytest

from app.model.loader import Loader
from app.model.setup import Setup
from app.model.tasks import TaskRunner


@pytest.fixture
def loader(monitor, workers, wait):
    loader = Loader(monitor, TaskRunner(monitor), lambda old, new: None)
    loader.use(Setup(network="first"))
    wait(lambda: loader.network)
    return loader


def test_the_old_network_runs_until_the_newest_request_is_ready(loader, workers, wait):
    loader.use(Setup(network="slow"))
    wait(lambda: len(workers) == 2)
    loader.use(Setup(network="slow"))
    assert loader.loading and loader.network.info.name == "first" and not workers[0].killed.is_set()
    loader.use(Setup(network="last"))
    wait(lambda: loader.network.info.name == "last" and workers[0].killed.is_set())
    assert [worker.killed.is_set() for worker in workers] == [True, True, False] and not loader.loading


def test_asking_for_the_network_in_use_cancels_a_load(loader, workers, monitor, wait):
    running = loader.running
    loader.use(Setup(network="slow"))
    loader.use(Setup(network="first"))
    assert not loader.loading and loader.wanted.network == "first"
    assert monitor.join(10) and loader.running is running and monitor.take().failures == []


def test_a_failed_load_is_reported_with_its_setup_and_changes_nothing(loader, monitor, wait):
    loader.use(bad := Setup(network="bad"))
    wait(lambda: not loader.loading)
    assert [failure.setup for failure in monitor.take().failures] == [bad]
    assert loader.wanted == loader.network.setup == Setup(network="first")
