import tempfile

import hypothesis
import pytest
import sley

hypothesis.configuration.set_hypothesis_home_dir(tempfile.gettempdir() + "/sley-hypothesis")
hypothesis.settings.register_profile(
    "sley",
    max_examples=40,
    deadline=None,
    derandomize=True,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("sley")


@pytest.fixture
def comm():
    with sley.Communicator.for_threads(1, timeout=60)[0] as alone:
        yield alone


@pytest.fixture
def pair():
    first, second = sley.Communicator.for_threads(2, timeout=60)
    with first, second:
        yield first, second
