import pytest

from tests.ci.bot import github as standin
from tests.ci.bot.scene import Scene
from tests.ci.jenkins.fixtures import (
    jenkins,  # noqa: F401
    product,  # noqa: F401
    site,  # noqa: F401
)


@pytest.fixture
def github(product, monkeypatch):  # noqa: F811
    monkeypatch.setenv("STAGECTL_FORGE_TOKEN", standin.TOKEN)
    monkeypatch.setenv("STAGECTL_WEBHOOK_SECRET", standin.SECRET)
    with standin.GitHub(product.folder) as server:
        yield server


@pytest.fixture
def scene(tmp_path, github, jenkins, product):  # noqa: F811
    return Scene(tmp_path, github, jenkins, product)
