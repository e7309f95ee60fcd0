"""junit.xml: a suite for each stage, and a test case for each measurement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from orchestrator.model.result import Measurement, Reason, RunResult, StageResult
from orchestrator.reports import text, wording


def junit(result: RunResult) -> str:
    root = Element("testsuites", name="stagectl")
    root.extend(map(_suite, result.stages))
    root.attrib |= _counts(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _counts(element: Element) -> dict[str, str]:
    tags = Counter(child.tag for child in element.iter())
    return {"tests": str(tags["testcase"]), "failures": str(tags["failure"]), "errors": str(tags["error"])}


def _suite(stage: StageResult) -> Element:
    suite = Element("testsuite", name=text.clean(stage.name))
    facts = {"simulated": str(stage.simulated).lower(), "job_id": stage.job_id, "attempts": stage.attempts}
    properties = SubElement(suite, "properties")
    for name, value in facts.items():
        if value:
            SubElement(properties, "property", name=name, value=text.clean(value))
    suite.extend(list(_tests(stage)))
    # Whatever its cases say, a stage that did not pass must not look as if it had.
    tag = {"censored": "error", "regressed": "failure"}.get(stage.outcome)
    if suite.find("testcase") is None or (tag and suite.find(f"testcase/{tag}") is None):
        suite.append(_whole_stage(stage))
    held = sum(span.end - span.start for span in stage.timeline if span.phase != "queue")
    skipped = len(suite.findall("testcase/skipped"))
    suite.attrib |= _counts(suite) | {"skipped": str(skipped), "time": f"{max(held, 0):.3f}"}
    return suite


def _tests(stage: StageResult) -> Iterator[Element]:
    if stage.outcome == "skipped":
        return
    loads = Counter(measurement.case for measurement in stage.measurements)
    for measurement in stage.measurements:
        suffix = f" (concurrency {measurement.concurrency})" * (loads[measurement.case] > 1)
        yield _measured(stage, measurement, measurement.case + suffix)
    shown = {m.case for m in stage.measurements if not m.valid}
    for case in stage.cases:
        if not case.valid and case.selector not in shown:
            test = _test(stage, case.selector + " (validity)" * bool(loads[case.selector]), case.selector)
            yield _censor(test, stage, case.selector)


def _measured(stage: StageResult, measurement: Measurement, name: str) -> Element:
    figures = wording.worst_first([measurement])
    lines = [line for figure in figures for line in (str(figure), *figure.remarks)] + [
        wording.load(measurement)
    ]
    test = _test(stage, name, measurement.case, lines)
    if 0 <= (took := measurement.metrics.get("duration_s", -1)) < float("inf"):
        test.set("time", f"{took:.3f}")
    if not measurement.valid:
        return _censor(test, stage, measurement.case)
    if figures and figures[0].decision == "regressed":
        return _mark(test, stage, "failure", "regressed", str(figures[0]), lines)
    if figures and figures[0].decision == "not gated":
        return _mark(test, stage, "error", "history_unavailable", str(figures[0]), lines)
    return test


def _whole_stage(stage: StageResult) -> Element:
    test = _test(stage, stage.name, None)
    if stage.outcome == "censored":
        return _censor(test, stage, None)
    tag = "failure" if stage.outcome == "regressed" else "skipped"
    return _mark(test, stage, tag, stage.outcome, wording.headline(stage), [])


def _test(stage: StageResult, name: str, case: str | None, lines: Sequence[str] = ()) -> Element:
    # Jenkins reads what precedes the last dot as a package, and keeps each test's history apart.
    package = "simulated" if stage.simulated else "stagectl"
    test = Element("testcase", classname=text.clean(f"{package}.{stage.name.replace('.', '_')}"))
    test.set("name", text.clean(name))
    checks = [f"[{c.status}] {c.name}: {text.clip(c.detail)}" for c in stage.checks if c.case in (None, case)]
    told = [
        *[wording.SIMULATED] * stage.simulated,
        *lines,
        *checks,
        *wording.notices(stage),
        *wording.attempts(stage),
    ]
    if told:
        SubElement(test, "system-out").text = _lines(told)
    return test


def _censor(test: Element, stage: StageResult, case: str | None) -> Element:
    reasons = [reason for reason in stage.reasons if reason.case in (None, case)] or stage.reasons
    if not reasons:
        return _mark(test, stage, "error", "censored", "censored", [])
    lines = [*_root_cause(reasons[0]), *(f"Also: {wording.cause(reason)}" for reason in reasons[1:10])]
    lines += [
        wording.projection(stage, c.projection) for c in stage.cases if c.projection and c.selector == case
    ]
    return _mark(test, stage, "error", reasons[0].code, f"censored, {wording.cause(reasons[0])}", lines)


def _root_cause(reason: Reason) -> list[str]:
    facts = {
        "Cause": wording.cause(reason),
        "At fault": wording.blame(reason),
        "Next": reason.advice,
        "Where": wording.where(reason),
        "Log": reason.log and text.place(reason.log, reason.line),
    }
    lines = [f"{word}: {fact}" for word, fact in facts.items() if fact]
    return lines + [f"  | {line}" for line in wording.excerpt(reason)]


def _mark(test: Element, stage: StageResult, tag: str, kind: str, message: str, lines: list[str]) -> Element:
    mark = Element(tag, type=text.clean(kind), message=text.clean("(simulated) " * stage.simulated + message))
    mark.text = _lines([*lines, *(f"Repeat: {stage.repeat}".split("\n") if stage.repeat else [])])
    test.insert(0, mark)
    return test


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(map(text.clean, lines))
