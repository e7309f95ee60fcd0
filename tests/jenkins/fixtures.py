"""Fixtures that the tests of the bot share."""

import pytest

from tests.jenkins import standin
from tests.jenkins.product import Product


@pytest.fixture
def jenkins(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECTL_JENKINS_USER", standin.USER)
    monkeypatch.setenv("STAGECTL_JENKINS_TOKEN", standin.TOKEN)
    with standin.Jenkins(tmp_path / "builds") as server:
        yield server


@pytest.fixture
def product(tmp_path):
    return Product(tmp_path / "product")
