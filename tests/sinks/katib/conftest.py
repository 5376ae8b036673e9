import pytest

from tests.support.katib_server import KatibServer


@pytest.fixture
def katib():
    with KatibServer() as server:
        yield server
