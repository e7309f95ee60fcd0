from dataclasses import replace

import pytest
from hypothesis import given
from lxml import etree

from orchestrator.reports.junit import junit
from tests.reports import samples
from tests.support import results
from tests.support.needs import corpus


def parsed(*stages):
    return etree.fromstring(junit(results.run(*stages)).encode())


def marks(root):
    """The outcome of each test case, as Jenkins reads it."""
    return [next((c.tag for c in test if c.tag != "system-out"), "pass") for test in root.iter("testcase")]


@pytest.mark.parametrize(
    "result", [samples.of_every_kind(), samples.filled_with(samples.MARKUP), results.run()], ids=range(3)
)
def test_it_is_valid_against_the_published_schema(result):
    schema = etree.XMLSchema(etree.parse(corpus("junit/junit-10.xsd")))
    schema.assertValid(etree.fromstring(junit(result).encode()))


def test_each_outcome_has_its_element_and_the_counts_agree():
    root = parsed(*samples.of_every_kind().stages)
    assert marks(root) == ["pass", "failure", "error", "error", "skipped", *["pass"] * 4]
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("9", "1", "2")
    assert len({(test.get("classname"), test.get("name")) for test in root.iter("testcase")}) == 9


def test_a_failure_gives_figure_and_reference():
    message = parsed(results.regressed()).find(".//failure").get("message")
    assert message == "output throughput 798.63 tok/s against a reference of 1550.25 (-48.48%)"


def test_an_error_gives_cause_log_and_blame():
    error = parsed(results.censored()).find(".//error")
    assert error.get("type") == "worker_died"
    for part in ("gen0.5.log:212", "CUDA out of memory", "the product", "stagectl run "):
        assert part in error.text


def test_a_test_keeps_its_name_when_it_gives_no_figure():
    tests = parsed(results.passed(), results.censored(measurements=())).iter("testcase")
    assert len({(test.get("classname"), test.get("name")) for test in tests}) == 1


def test_the_cases_of_a_shard_stand_alone():
    stage = results.censored(
        cases=(results.case(selector="sound"), results.case(selector="dead", valid=False)),
        measurements=(results.measurement(case="sound"),),
        reasons=(results.reason(case="dead"),),
    )
    root = parsed(stage)
    assert [test.get("name") for test in root.iter("testcase")] == ["sound", "dead"]
    assert marks(root) == ["pass", "error"]


@pytest.mark.parametrize("stage", [results.passed(), results.skipped()])
def test_a_censored_stage_has_an_error_even_where_no_case_is_to_blame(stage):
    lost = results.reason(code="node_failure", case=None)
    assert "error" in marks(parsed(replace(stage, outcome="censored", reasons=(lost,))))


def test_simulated_tests_are_marked_and_have_a_history_of_their_own():
    root = parsed(results.regressed(simulated=True))
    assert root.find(".//testcase").get("classname").startswith("simulated.")
    assert root.find(".//failure").get("message").startswith("(simulated)")


@given(samples.awkward)
def test_any_text_gives_well_formed_xml(text):
    root = etree.fromstring(junit(samples.filled_with(text)).encode())
    assert len(root.findall("testsuite")) == 3
