import pytest

from tests.support.gateway import APIS, rigged


@pytest.fixture
async def rig():
    async with rigged() as rig:
        yield rig


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
