from pathlib import Path

from orchestrator.model.attempt import AttemptFolder, Event
from orchestrator.model.plan import CasePlan, Program, Step
from orchestrator.verdicts import deaths
from orchestrator.verdicts.record import CaseRecord

GEN = Step("gen0", "gen", "server", (0,), 2, Program(()))


def dead_ranks(*happened):
    rows = [("started", 0, None), ("started", 1, None), *happened]
    events = [Event(0, kind, "c", "gen0", rank, status=status) for kind, rank, status in rows]
    record = CaseRecord(AttemptFolder(Path()), CasePlan("s", "c", servers=(GEN,)), events)
    return [death.rank for death in deaths.among(record, (GEN,))]


def test_a_rank_that_slurm_ended_is_not_blamed_for_one_that_fell_silent():
    assert dead_ranks(("exited", 0, 143), ("step-ended", None, 137)) == [1]


def test_sigterm_is_the_cause_where_nothing_else_is():
    assert dead_ranks(("exited", 0, 143)) == [0]
