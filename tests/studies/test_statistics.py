"""What experiments conclude from made-up figures."""

import pytest

from orchestrator.errors import UserError
from orchestrator.statistics.noise import Noise
from orchestrator.studies.experiments.answer import evaluate
from orchestrator.studies.trials import Trial, TrialLog
from tests.studies.pairs import design_with, noisy_experiments, play

QUIET_HISTORY = Noise(0.01, 19, known=True)
SEED_RULES = [
    {"at_least": 1402, "then": "dominant factor"},
    {"near": 800, "then": "ruled down"},
    {"then": "partial"},
]


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return design_with(tmp_path_factory.mktemp("design"))


def steady(control, treatment):
    return lambda arm, job: control if arm == "control" else treatment


@pytest.mark.parametrize("known", [True, False])
def test_identical_arms_seldom_claim_a_difference(design, known):
    shares, _ = noisy_experiments(design, range(600), effect=0, sigma=0.2, known=known)
    assert shares["worse"] + shares["better"] <= 0.05


@pytest.mark.parametrize("known", [True, False])
def test_a_loss_is_found_though_jobs_differ_by_as_much(design, known):
    shares, pairs = noisy_experiments(design, range(50), -0.1, 0.01, known, between_jobs=0.1)
    assert (shares["worse"], pairs < 4) == (1, True)


def test_a_halving_takes_two_pairs(design):
    answer = play(design, steady(1550, 800))
    assert (answer.conclusion, len(answer.pairs)) == ("worse", 2)
    assert answer.estimates.change.value == pytest.approx(-48.39, abs=0.01)


@pytest.mark.parametrize("noise", [None, QUIET_HISTORY])
@pytest.mark.parametrize("stray", [0.3, 0.85, 0.96, 1.5])
@pytest.mark.parametrize("where", [("control", 1), ("treatment", 1), ("treatment", 2)])
def test_one_stray_run_makes_no_difference(design, noise, stray, where):
    answer = play(design, lambda *run: 1000 * (stray if run == where else 1), noise)
    assert answer.conclusion in (None, "equivalent")


@pytest.mark.parametrize("noise", [None, QUIET_HISTORY])
def test_a_machine_that_slows_between_two_jobs_makes_no_difference(design, noise):
    assert play(design, lambda arm, job: 1000 if job == 1 else 500, noise).conclusion == "equivalent"


@pytest.mark.parametrize("noise", [None, QUIET_HISTORY])
@pytest.mark.parametrize("scatter", [0, 3, 40])
def test_the_change_allows_nothing_that_the_arms_rule_out(design, noise, scatter):
    found = play(design, lambda arm, job: 800 + scatter * (job * len(arm) % 4), noise).estimates
    assert found.change.value == pytest.approx(100 * (found.treatment.value / found.control.value - 1))
    assert found.change.low >= 100 * (found.treatment.low / found.control.high - 1) - 1e-9
    assert found.change.high <= 100 * (found.treatment.high / found.control.low - 1) + 1e-9


def test_an_arm_whose_job_was_cut_short_is_paired_with_no_later_run(design):
    log = TrialLog().with_round([Trial("control", "rounds/1", 400)])
    assert evaluate(design, log).next_arms == ("control", "treatment")
    log = log.with_round([Trial("control", "rounds/2", 1000), Trial("treatment", "rounds/2", 1001)])
    assert evaluate(design, log).pairs == ((1000, 1001),)


@pytest.mark.parametrize(
    ("rules", "control", "treatment", "conclusion"),
    [
        (SEED_RULES, 800, 1550, "dominant factor"),
        (SEED_RULES, 800, 800, "ruled down"),
        (SEED_RULES, 1100, 1100, "partial"),
        (SEED_RULES, 1550, 1550, None),
        (SEED_RULES, 1402, 1550, None),  # the control may well meet it
        ([{"at_least": 1400, "then": "all"}, {"at_least": 900, "then": "some"}], 1500, 1000, None),
        ([{"at_most": 900, "then": "it does harm"}], 800, 700, None),
        ([{"at_most": 900, "then": "it does harm"}], 1000, 700, "it does harm"),
        ([{"at_least": 900, "at_most": 1300, "then": "some"}], 1000, 1100, None),
    ],
)
def test_a_threshold_that_the_control_meets_too_is_not_credited(
    tmp_path, rules, control, treatment, conclusion
):
    answer = play(design_with(tmp_path, conclusions=rules), steady(control, treatment))
    assert (answer.conclusion, answer.exit_code) == (conclusion, 0 if conclusion else 3)


@pytest.mark.parametrize(
    ("rules", "control", "conclusion"),
    [
        (SEED_RULES, 400, None),  # a fix that doubles the speed, on a machine of half the speed
        (SEED_RULES, 1550, "ruled down"),
        (SEED_RULES, 1100, "ruled down"),
        ([{"at_most": 500, "then": "it does harm"}, {"near": 800, "then": "harmless"}], 1600, None),
        ([*SEED_RULES[:1], {"near": 800, "then": "half"}, {"near": 400, "then": "none"}], 400, "half"),
        ([{"near": 800, "then": "recovered"}], 400, "recovered"),
    ],
)
def test_a_change_is_not_ruled_down_by_the_figure_of_another_machine(tmp_path, rules, control, conclusion):
    answer = play(design_with(tmp_path, conclusions=rules), steady(control, 800))
    assert (answer.conclusion, answer.exit_code) == (conclusion, 0 if conclusion else 3)


@pytest.mark.parametrize(
    "setting", [{"agg.env.X": "1"}, {"benchmark.name": "new"}, {"frontend.args": ["-v"]}, {"build": "true"}]
)
def test_a_setting_that_reaches_no_program_is_no_treatment(tmp_path, setting):
    with pytest.raises(UserError, match="the treatment changes nothing"):
        design_with(tmp_path, set={"env.X": "1"}, treatment={"set": setting})


@pytest.mark.parametrize("flag", [{"srun.cpu-bind": "none"}, {"sbatch.mem": "1G"}])
def test_arms_cannot_differ_in_the_flags_of_their_one_job(tmp_path, flag):
    with pytest.raises(UserError, match="cannot share one allocation"):
        design_with(tmp_path, treatment={"set": {"agg.env.X": "1", **flag}})


def test_a_file_that_allows_one_pair_gets_an_answer_only_for_a_large_change(tmp_path):
    design = design_with(tmp_path, budget={"pairs": 1})
    assert play(design, steady(1550, 800)).conclusion == "worse"
    assert play(design, steady(1550, 1200)).status == "inconclusive"
