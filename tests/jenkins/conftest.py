from tests.jenkins.fixtures import jenkins, product  # noqa: F401
