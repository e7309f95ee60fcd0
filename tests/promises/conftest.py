from tests.ci.bot.conftest import (
    github,  # noqa: F401
    scene,  # noqa: F401
)
from tests.ci.jenkins.fixtures import (
    jenkins,  # noqa: F401
    product,  # noqa: F401
    site,  # noqa: F401
)
