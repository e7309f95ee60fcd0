"""Results whose every free text is the one given."""

from hypothesis import strategies as st

from orchestrator.model import result as model
from tests.support import results

MARKUP = '<script>x</script><img src=x onerror=x> @octocat #12 **b** [a](b) `c` ```|"\x1b[31m\x00\r'
ODD_TEXTS = [
    MARKUP,
    "=HYPERLINK(\"a b\", 'c') 100% %s $HOME $(id) {{ 1 }} \\",
    "1. 解码 مرحبا Привет\n# heading\r\n| a | b |\x07\x9b2J\u202e\udcff",
]
_PIECES = [
    *"`*_[]()<>&|\\#@!~$-+=.:/\"' \n\r\t\x1b\x00\x9b\ufffe\ud800\u202e\u00a0",
    "```",
    "a",
    "1",
    "www.",
    "<b>",
]
awkward = st.lists(st.sampled_from(_PIECES) | st.characters(), max_size=25).map("".join)


def is_safe_on_a_terminal(output):
    return output.replace("\n", "").isprintable()


def filled_with(text):
    gate = results.gate(800, note=text, history=(model.Point(1550, results.START, text),))
    reason = model.Reason(text, "product", text, text, text, text, 0, text, text, 1, (text, text), text, text)
    common = {
        "name": text,
        "job_id": text,
        "cluster": text,
        "gpu": text,
        "nodes": (text,),
        "notices": (text,),
        "repeat": text,
        "checks": (model.Check(text, "failed", text, text, (model.Proof(text, 1, text),)),),
        "attempt_list": (model.Attempt(1, "censored", text, text, text, "product", text),) * 2,
    }
    ranks = (model.Rank(text, 0, text, text, text),)
    case = results.case(seconds=90, selector=text, engine=text, image=text, commit=text, ranks=ranks)
    loads = tuple(
        results.measurement(800, c, case=text, gates=(gate,), settings={text: text}) for c in (1, 2)
    )
    return results.run(
        results.censored(**common, reasons=(reason, reason)),
        results.regressed(**common, measurements=loads, cases=(case, case)),
        results.skipped(**common),
        id=text,
        command=text,
    )


def of_every_kind():
    builders = (
        results.passed,
        results.regressed,
        results.censored,
        results.ungated,
        results.skipped,
        results.sweep,
    )
    return results.run(*(build(name=build.__name__) for build in builders))
