import functools

import pytest

from orchestrator.definitions.native.clusters import load_signatures
from orchestrator.model.cluster import Signature
from orchestrator.verdicts.causes import signatures
from tests.faults.catalogue import CAUSES, HARMLESS
from tests.verdicts.causes import logs

NOISE = "".join(f"{line}\n" for line in HARMLESS)


@pytest.fixture
def explain(tmp_path):
    return functools.partial(logs.explain, tmp_path)


def test_the_shipped_file_fits_its_schema():
    assert signatures.shipped() == load_signatures(signatures.SHIPPED_FILE)


@pytest.mark.parametrize(("lines", "expected"), CAUSES)
def test_each_known_cause_is_found_among_the_harmless_lines(explain, lines, expected):
    reason = explain(f"{NOISE}\x1b[31m{lines}\x1b[0m\n{NOISE}")
    then = "node" if reason.blames_node and reason.retry else "retry" if reason.retry else "no"
    assert f"{reason.signature} {reason.blame} {then}" == expected
    assert lines.split("\n")[reason.line - len(HARMLESS) - 1] in reason.excerpt
    assert reason.advice


def test_harmless_lines_explain_nothing(explain):
    reason = explain(NOISE + "AssertionError: odd\n" + HARMLESS[0])
    assert (reason.signature, reason.blame, reason.excerpt[-1]) == (None, "product", "AssertionError: odd")


@pytest.mark.parametrize("why", ["DUE to SIGNAL Killed", "DUE TO TASK FAILURE"])
def test_the_clean_up_of_a_later_slurm_is_harmless_too(explain, why):
    line = f"[2026-08-04T19:08:13] error: *** STEP 1.2 ON node1 CANCELLED AT 2026-08-04T19:08:13 {why} ***"
    assert explain(f"odd\n{line}").excerpt == ("odd",)


def test_a_slurm_without_the_mpi_plugin_is_not_retried(explain):
    reason = explain("srun: error: Invalid MPI type 'pmix', --mpi=list for acceptable types")
    assert (reason.signature, reason.blame, reason.retry) == ("mpi-mismatch", "definition", False)


def test_only_the_range_between_readiness_and_teardown_counts(explain):
    line = "OSError: [Errno 116] Stale file handle\n"
    assert explain(line + "well\n" + line, start=len(line), end=len(line) + 5).signature is None


def test_a_process_that_lives_keeps_the_code_that_was_measured(explain):
    assert explain("ImportError: optional", code="timeout", ended_on_error=False).code == "timeout"


def test_a_wait_for_resources_explains_only_a_timeout(explain):
    line = "srun: Job 7 step creation still disabled, retrying (Requested nodes are busy)"
    assert [explain(line, code).signature for code in ("timeout", "worker_died")] == ["step-waits", None]


def test_a_profile_can_add_a_cause_and_excuse_a_line(explain):
    line = "OSError: [Errno 98] Address already in use"
    own = Signature("ours", "Errno 98", "definition", code="setup_failed")
    assert explain(line, site=[own]).code == "setup_failed"
    assert explain(line, site=[Signature("known", "Errno 98", harmless=True)]).signature is None
