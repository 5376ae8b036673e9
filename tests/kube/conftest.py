import pytest

from tests.support.kube_api import KubeApi


@pytest.fixture
def api(tmp_path):
    with KubeApi(tmp_path) as server:
        yield server
