"""The base and the pair are planned on the head's images, and the arms of a pair share nothing else."""

import dataclasses

import pytest

from orchestrator.definitions.native.stages import build_stage
from orchestrator.model.cluster import Cluster, Container
from orchestrator.model.result import Origin
from orchestrator.model.stage import Source, with_source
from orchestrator.runs.folder.run import Settings
from orchestrator.runs.prepare import create
from orchestrator.runs.prepare.side_plans import SidePlans
from orchestrator.runs.schedulers import runtime
from tests.studies.engine import STAGE

BASE = Source("/clone", "b" * 40, "1" * 40)
HEAD = Source("/clone", "c" * 40, "2" * 40)


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Sets a pull request's run up, and gives its head's plan and its side plans."""
    monkeypatch.setattr(runtime, "install", lambda *args, **options: None)
    monkeypatch.setattr(create, "check", lambda *args: None)
    image = tmp_path / "engine.sqsh"
    image.write_text("one")
    cluster = Cluster("site", "slurm", container=Container(image=str(image)), workdir=str(tmp_path))

    def plan(number, head=HEAD, base=BASE, stage=STAGE, **settings):
        origin = Origin(pull_request=number)
        asked = Settings(cluster, simulate=True, origin=origin, merge_base=base, **settings)
        (folder,) = create.from_stages(
            tmp_path / number, [with_source(build_stage(stage), head)], asked
        ).stages
        return folder.plan, SidePlans.of(folder)

    return plan


def test_a_base_is_shared_only_where_it_would_measure_the_same(planned, tmp_path):
    cache = planned("1")[1].cache
    elsewhere = dataclasses.replace(BASE, repo="/another/workspace")
    assert planned("2", dataclasses.replace(HEAD, tree="3" * 40), elsewhere)[1].cache == cache
    others = [
        planned("3", base=dataclasses.replace(BASE, commit="d" * 40)),
        planned("4", stage=STAGE | {"setup": "true"}),
        planned("5", edited_stages=("small",)),
    ]
    (tmp_path / "engine.sqsh").write_text("another")
    others.append(planned("6"))
    assert len({cache, *(sides.cache for _, sides in others)}) == 5


@pytest.mark.parametrize("changes", [{}, {"build": "", "setup": "install $STAGECTL_COMMIT"}])
def test_the_arms_share_their_image_and_no_container(planned, changes):
    stage = {key: value for key, value in (STAGE | changes).items() if value}
    head, sides = planned("1", stage=stage)
    cases = sides.pair_of(["small"], base_first=False, head_seconds=60).cases
    assert [case.source.commit for case in cases] == [HEAD.commit, BASE.commit]
    assert {case.source.image_id for case in (*cases, *sides.base.cases)} == {head.cases[0].source.image_id}
    first, second = ({step.container.name for step in case.steps} for case in cases)
    assert first.isdisjoint(second)


@pytest.mark.parametrize(("head_seconds", "minutes"), [(600, 240), (7200, 480)])
def test_a_pair_asks_for_twice_the_time_only_where_it_may_need_that(planned, head_seconds, minutes):
    pair = planned("1")[1].pair_of(["small"], base_first=True, head_seconds=head_seconds)
    assert (pair.sbatch["time"], pair.limits.total) == (minutes, 60 * minutes)
