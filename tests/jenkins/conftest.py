from tests.jenkins.fixtures import jenkins, product, site  # noqa: F401
