import re
import subprocess
import sys
import types

import pytest
from hypothesis import example, given, reject
from hypothesis import strategies as st

from orchestrator.evidence import literals, logs, patterns, rules
from orchestrator.evidence.rules import ByteRange, RankLog, RuleState
from orchestrator.model.stage import Rule

RANKS = [RankLog("gen", f"gen{worker}", rank, f"{worker}.{rank}") for worker in range(2) for rank in range(2)]
ATOMS = r"""a ab B k s 7 12 é É \d \d+ \d{2} .* . \s \b ^ $ [ab] [^a] [^7] [0-7] [2-9a] [0-9] [é7]
\ufffd \x1b \r (\d) \1 (?<=a) (?<!7) (?!)"""
WRAPS = "({}{}) (?:{}|{}) (?:{}|{}|) (?:{}{})+ (?:{})?{} (?:{}){{2}}{} (?i:{}){} (?-i:{}){} (?={}){} (?!{}){}"
EXPRESSIONS = st.recursive(
    st.sampled_from([*ATOMS.split(), " "]),
    lambda inner: st.builds(str.format, st.sampled_from(WRAPS.split()), inner, inner),
    max_leaves=4,
)
PIECES = [
    *(c.encode() for c in "abBkK12789éÉ\u212a\u017f٣ \n\n\r"),
    b"ab",
    b"\x1b[0m",
    b"\x1b",
    b"\xff",
    b"\xc3",
]


@given(
    st.sampled_from(["", "(?i)", "(?a)"]),
    st.lists(EXPRESSIONS, min_size=1, max_size=3).map("".join),
    st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join),
    st.sampled_from([1, 40]),
)
@example("", "FATAL", b"FA\x1b[0mTAL", 1)
@example("(?i)", "ok", "o\u212a".encode(), 1)
@example("", r"(\d)(?!\1)\d", b"77\n78", 40)
@example("", r"[0-7]{2}", b"99\n12", 40)
def test_the_quick_search_finds_what_a_plain_one_does(flags, body, text, repeats):
    text = text if repeats == 1 else text.replace(b"\r", b"")  # which a dense search leaves to a sparse one
    source, block = flags + body, (text + b"\n") * repeats
    try:
        regex = re.compile(source)
    except re.error:
        reject()
    plain = [
        (number, logs.quote(line))
        for number, raw in enumerate(block.split(b"\n"))
        for line in logs.text(raw).split("\n")
        if line and regex.search(line)
    ]
    hits = patterns.Pattern(source).search(0, block)
    assert [(block.count(b"\n", 0, hit.offset), hit.text) for hit in hits] == plain


@pytest.mark.parametrize(
    ("source", "needs"),
    [("致命", ["致命"]), ("(?i:FATAL)", ["fatal"]), ("(FATAL)+", ["FATAL"]), (r"\w+[!#]", ["!", "#"])],
)
def test_text_is_found_wherever_an_expression_needs_it(source, needs):
    assert literals.of(source).needs == [[text.encode() for text in needs]]


@pytest.mark.parametrize("parser", [None, types.SimpleNamespace(parse=lambda source: [("changed",)])])
@pytest.mark.parametrize("source", [r"(?i)fatal [0-4]\d", r"(\d)\1$"])
def test_a_regex_parser_that_is_gone_or_changed_costs_only_speed(monkeypatch, parser, source):
    block = b"".join(b"\x1b[1mFATAL\x1b[0m %d\n" % number for number in range(100))
    quick = patterns.Pattern(source).search(0, block)
    monkeypatch.setattr(literals, "_PARSER", parser)
    assert literals.of(source) == literals.NOTHING_KNOWN
    assert patterns.Pattern(source).search(0, block) == quick
    assert quick


def test_the_search_works_on_a_python_without_that_parser():
    script = """if True:
        import re, sys
        sys.modules["re._parser"] = sys.modules["sre_parse"] = None
        from orchestrator.evidence import literals, patterns
        assert literals.of("a+b") == literals.NOTHING_KNOWN
        print(patterns.Pattern("a+b").search(0, b"b\\naab\\n")[0].offset)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2\n"


@pytest.mark.parametrize("source", ["the marker", r"t\w+\s[m]", "THE|the m"])
@pytest.mark.parametrize("shift", [-7, 0, 20000])
def test_a_line_longer_than_a_block_hides_nothing(tmp_path, source, shift):
    path = tmp_path / "log"
    path.write_bytes(b"one\ntwo\n" + b"\0" * (logs.BLOCK + shift) + b"the marker" + b"\xff" * logs.BLOCK)
    hit = patterns.compiled(source).first(path)
    assert "the m" in hit.text
    assert len(hit.text) <= 400
    assert logs.line_number(path, hit.offset) == 3


def test_a_growing_log_is_read_in_whole_lines(tmp_path):
    (path := tmp_path / "log").write_bytes(b"one\ntw")
    assert list(logs.blocks(path, growing=True)) == [(0, b"one\n")]
    assert list(logs.blocks(path, 4)) == [(4, b"tw")]


def outcome(lines, log=r"mode (?P<mode>\d)", **settings):
    state = RuleState(Rule("r", settings.pop("role", "gen"), log, **settings), RANKS)
    for rank, text in zip(RANKS, lines, strict=True):
        state.feed(rank, 0, text.encode(), ByteRange(0, None))
    violation = state.violation or state.absence()
    return violation and (violation.code, violation.blame, violation.log and str(violation.log))


M = "mode 1\n"


@pytest.mark.parametrize(
    ("lines", "settings", "expected"),
    [
        ([M, M, M, M], {}, None),
        ([M, M, M * 2, ""], {}, ("missing_marker", "product", "gen1 rank 1")),
        ([M, "", "", M], {"ranks": "any"}, None),
        ([M, M, "", ""], {"ranks": "any"}, ("missing_marker", "product", "gen1 rank 0")),
        (["", M, "", M], {"ranks": (1,)}, None),
        ([M, M, M, "mode 2"], {}, ("protocol_mismatch", "product", "gen1 rank 1")),
        ([M, M, M, "mode 2"], {"agree": ()}, None),
        (
            [M, M * 99 + "mode 2", M, M],
            {"expect": {"mode": "1"}},
            ("protocol_mismatch", "product", "gen0 rank 1"),
        ),
        (["", "", M, ""], {"ranks": "none"}, ("protocol_mismatch", "product", "gen1 rank 0")),
        ([M] * 4, {"role": "frontend"}, ("missing_marker", "definition", None)),
        ([M] * 4, {"ranks": (0, 5)}, ("missing_marker", "definition", None)),
        ([M] * 4, {"role": "frontend", "ranks": "none"}, None),
    ],
)
def test_rules(lines, settings, expected):
    assert outcome(lines, **settings) == expected


def test_a_pattern_that_backtracks_without_end_is_the_definitions_fault(monkeypatch):
    monkeypatch.setattr(patterns, "CPU_SECONDS_PER_BLOCK", 0.1)
    assert outcome(["a" * 99 + "!"] * 4, "(a+)+$", ranks="none") == (
        "missing_marker",
        "definition",
        "gen0 rank 0",
    )


def test_so_is_one_that_is_slow_on_every_block(monkeypatch):
    monkeypatch.setattr(rules, "_CPU_SECONDS", 0.2)
    state = RuleState(Rule("r", "gen", "(a+)+$"), RANKS)
    for _ in range(100):
        state.feed(RANKS[0], 0, b"a" * 20 + b"!", ByteRange(0, None))
    assert "too slow" in state.violation.message
