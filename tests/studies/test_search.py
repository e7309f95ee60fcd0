import math
import random

import pytest

from orchestrator.statistics.noise import Noise
from orchestrator.studies.bisection.search import Search
from tests.studies.simulation import culprits, halvings, hunt, noisy_hunts


def line(*steps, broken=()):
    """A measure for a line that starts at 1550, and takes a new figure at each (position, figure)."""

    def measure(position):
        figures = [1550, *(figure for start, figure in steps if start <= position)]
        return None if position in broken else math.log(figures[-1])

    return measure


@pytest.mark.parametrize("culprit", range(1, 17))
def test_a_clear_loss_is_found_without_repeating_a_run(culprit):
    state, rounds, runs = hunt(Search(17), line((culprit, 800)))
    assert culprits(state) == [culprit]
    assert rounds[:2] == [(16,), (0,)]
    assert len(set(rounds)) == runs <= 7


def test_a_halving_among_512_commits_with_a_tenth_broken_takes_at_most_13_runs():
    assert all(right and runs <= 13 for right, runs in halvings(range(40)))


@pytest.mark.soak
def test_a_step_of_three_times_the_noise():
    right, runs = noisy_hunts(range(1500), step=0.06, sigma=0.02)
    assert right >= 0.95
    assert runs <= 14


@pytest.mark.parametrize("known", [True, False])
def test_noise_alone_names_no_culprit(known):
    assert noisy_hunts(range(100), step=0, known=known)[0] >= 0.95


def test_equal_ends_or_a_gain_end_the_hunt_at_the_ends():
    for measure in (line(), line((9, 3000))):
        state, rounds, _ = hunt(Search(33), measure)
        assert state.end == "no_loss"
        assert set(rounds) == {(0,), (32,)}


@pytest.mark.parametrize(
    "steps",
    [
        [(10, 1200), (50, 800)],
        [(40, 1200), (50, 800)],
        [(5, 900), (6, 600)],
        [(3, 1300), (30, 1000), (61, 700)],
    ],
)
def test_a_loss_that_one_commit_does_not_explain_leads_to_the_others(steps):
    state, _, runs = hunt(Search(65), line(*steps))
    assert culprits(state) == [position for position, _ in steps]
    assert runs <= 2 + 8 * len(steps)


@pytest.mark.parametrize(("culprit", "lie"), [(50, 800), (10, 1550), (50, 1200), (10, 300)])
def test_one_stray_run_does_not_mislead(culprit, lie):
    lies, truth = {32: math.log(lie)}, line((culprit, 800))
    state, _, _ = hunt(Search(65), lambda position: lies.pop(position, None) or truth(position))
    assert not lies
    assert culprits(state) == [culprit]


def test_untestable_neighbours_are_all_candidates():
    state, _, _ = hunt(Search(33), line((16, 800), broken={15, 16, 17}))
    assert [(loss.parent, loss.culprit) for loss in state.losses] == [(14, 18)]


def test_a_long_broken_stretch_is_left_quickly():
    state, rounds, _ = hunt(Search(513), line((450, 800), broken=range(150, 400)))
    assert culprits(state) == [450]
    assert len(rounds) <= 30


def test_an_untestable_end_gives_way_to_a_neighbour_and_a_broken_line_to_nothing():
    assert culprits(hunt(Search(33), line((9, 800), broken={0, 31, 32}))[0]) == [9]
    state, rounds, _ = hunt(Search(513), line(broken=range(513)))
    assert (state.end, len(rounds)) == ("untestable", 5)


def test_without_a_good_end_it_steps_back_in_growing_strides():
    state, rounds, runs = hunt(Search(5001, starts_good=False), line((4490, 800), broken={4984}))
    assert [5000 - position for (position,) in rounds[:7]] == [0, 4, 16, 15, 64, 256, 1024]
    assert (culprits(state), runs <= 17) == ([4490], True)
    assert hunt(Search(40, starts_good=False), line())[0].end == "no_loss"


def test_a_fixed_gate_says_how_far_back_to_step():
    search = Search(200, starts_good=False, goal=math.log(1400))
    assert culprits(hunt(search, line((100, 1200), (197, 800)))[0]) == [100, 197]


def test_suspects_are_tried_first_and_may_be_innocent():
    search = Search(513, suspects=frozenset({77, 300}))
    state, _, runs = hunt(search, line((300, 800)))
    assert (culprits(state), runs <= 5) == ([300], True)
    assert culprits(hunt(search, line((301, 800)))[0]) == [301]


def test_several_probes_a_round_take_fewer_rounds():
    state, rounds, _ = hunt(Search(513, width=3), line((201, 800)))
    assert culprits(state) == [201]
    assert len(rounds) <= 7
    assert max(map(len, rounds)) == 3


@pytest.mark.parametrize("seed", range(60))
def test_any_line_ends_and_a_named_step_has_only_untestable_commits_inside(seed):
    rng = random.Random(seed)
    size = rng.randint(2, 40)
    steps = sorted(
        (rng.randrange(size), rng.choice([500, 800, 1500, 2000])) for _ in range(rng.randint(0, 3))
    )
    broken = set(rng.sample(range(size), rng.randint(0, size // 2)))
    noise = rng.choice([Noise(), Noise(0.005, 19, known=True)])
    search = Search(size, noise, starts_good=rng.random() < 0.7, width=rng.randint(1, 4))
    measure = line(*steps, broken=broken)
    state, rounds, _ = hunt(search, measure, most=80)
    assert state.end
    for loss in state.losses:
        assert measure(loss.parent) > measure(loss.culprit)
        assert broken >= set(range(loss.parent + 1, loss.culprit))
    assert all(sum(position in probes for probes in rounds) <= 1 for position in broken)
