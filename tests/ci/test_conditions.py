"""What ends the reuse of a pass, besides its definition and the code."""

from dataclasses import replace

import yaml

from orchestrator.ci import conditions
from orchestrator.model.cluster import Budget, Cluster, Container
from orchestrator.service import inputs
from orchestrator.service.request import Caller
from tests.ci.product import SMALL


def test_a_pass_holds_for_one_profile_and_the_content_of_each_image(tmp_path):
    server, client = tmp_path / "server.sqsh", tmp_path / "client.sqsh"
    document = SMALL | {"name": "A", "image": str(server)}
    document["benchmark"] = SMALL["benchmark"] | {"image": str(client)}
    (tmp_path / "A.yaml").write_text(yaml.safe_dump(document))
    request = inputs.RunRequest(inputs.StageChoice(names=(str(tmp_path / "A.yaml"),)))
    stages = inputs.resolve_stages(request, None, print)
    cluster = Cluster("site", container=Container())

    def now(cluster=cluster, simulate=False, own_image=False):
        return conditions.current(stages, cluster, Caller(print), simulate=simulate, own_image=own_image)["A"]

    server.write_text("one")
    unknown = now()  # the client's image is missing
    client.write_text("one")
    first = now()
    assert first.are_same(now(replace(cluster, limits=Budget(retries=5), account="another")))
    for not_known in (unknown, now(own_image=True)):
        assert not (not_known.are_same(not_known) or not_known.differ(first))
    assert first.differ(now(replace(cluster, partition="another")))
    assert first.differ(now(simulate=True))
    for image in (server, client):
        before = now()
        image.write_text("published again")
        assert before.differ(now())
