import pytest

pytest.register_assert_rewrite("hosts")


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    from hosts import Cluster

    monkeypatch.chdir(tmp_path)
    with Cluster() as processes:
        yield processes
