import pytest

from tests.support.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def file(tmp_path):
    return str(tmp_path / "history.sqlite")


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, file):
    """An empty history of each kind."""
    return file if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
