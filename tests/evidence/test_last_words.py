import pytest

from orchestrator.evidence import last_words


def traceback(exception, prefix="", file="/engine/model.py", function="load"):
    frame = f'  File "{file}", line 1, in {function}'
    lines = ["Traceback (most recent call last):", frame, "    step()", exception]
    return "".join(f"{prefix}{line}\n" for line in lines)


RAISED = traceback("ValueError: no such layer")
WARNED = "WARNING 08-04 19:08:13 [ops.py:1] Failed to import the fast kernels\n"


@pytest.fixture
def fatal_line(tmp_path):
    def fatal_line(text):
        (tmp_path / "log").write_text(text)
        return last_words.fatal_line(tmp_path / "log")

    return fatal_line


@pytest.mark.parametrize(
    "log",
    [
        RAISED,
        traceback("ValueError: no such layer", "[rank3]: "),
        traceback("ValueError: no such layer", "(Worker_TP1 pid=7) ERROR 08-04 19:08:13 [core.py:9] ")
        + "(Worker_TP0 pid=6) INFO 08-04 19:08:14 [loader.py:1] Loading weights took 3 s\n",
        RAISED + "[rank0]:[W804 19:08:13.1 ProcessGroupNCCL.cpp:1] destroy_process_group() was not called\n",
        RAISED + 'INFO:     192.0.2.1:1 - "GET /health HTTP/1.1" 503\n',
        RAISED + "Exception ignored in: <function __del__>\n" + traceback("AttributeError: pool"),
        WARNED + traceback("ValueError: no such layer", file="/usr/bin/serve", function="<module>"),
    ],
)
def test_an_exception_after_which_no_work_is_done_is_fatal(fatal_line, log):
    assert fatal_line(log) == "ValueError: no such layer"


def test_a_crash_is_fatal(fatal_line):
    line = "terminate called after throwing an instance of 'std::runtime_error'"
    assert fatal_line(f"{line}\n  what():  no such layer\n") == line


@pytest.mark.parametrize(
    "log",
    [
        "",
        "ValueError: only mentioned\n",
        RAISED + "[08/04/2026-19:08:13] [TRT-LLM] [I] Rank 0 uses 70 GiB for its weights\n",
        RAISED + "Loading safetensors:  10%|#  | 1/10\r",
        traceback("ImportError: optional", "WARNING 08-04 19:08:13 [ops.py:1] "),
        WARNED + RAISED,
        "Exception in thread Thread-1 (report_usage):\n" + RAISED,
        "Exception ignored in: <function __del__>\n" + RAISED,
    ],
)
def test_an_exception_that_the_program_may_have_survived_is_not(fatal_line, log):
    assert fatal_line(log) is None
