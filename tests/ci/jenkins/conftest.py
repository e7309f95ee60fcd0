from tests.ci.jenkins.fixtures import (
    jenkins,  # noqa: F401
    product,  # noqa: F401
    site,  # noqa: F401
)
