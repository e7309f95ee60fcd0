from tests.bot.conftest import github, scene  # noqa: F401
from tests.jenkins.fixtures import jenkins, product, site  # noqa: F401
