from tests.ci.jenkins.fixtures import (
    groovy,  # noqa: F401
    jenkins,  # noqa: F401
    product,  # noqa: F401
    site,  # noqa: F401
)
