import pytest

from orchestrator.evidence import fatal_errors
from tests.faults.catalogue import HARMLESS

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
PROBE = 'INFO:     192.0.2.1:1 - "GET /health HTTP/1.1" 503 Service Unavailable\n'


def traceback(error, function="load", prefix=""):
    lines = [
        "Traceback (most recent call last):",
        f'  File "a.py", line 1, in {function}',
        "    run()",
        error,
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


@pytest.fixture
def last_error(tmp_path):
    def last_error(text, harmless=()):
        (tmp_path / "log").write_text(text)
        return fatal_errors.last_error(tmp_path / "log", len(text), harmless)

    return last_error


@pytest.mark.parametrize(
    ("log", "error"),
    [
        (traceback(ECC), ECC),
        (traceback(ECC) + "CUDA kernel errors might be reported later.\nFor debugging consider X\n\n", ECC),
        (traceback(OOM, prefix="[rank3]: ") + PROBE * 3, OOM),
        (traceback(OOM) + "[rank0]:[W804 a.cpp:1] Warning: destroy_process_group() was not called\n", OOM),
        (traceback("KeyError: 'layer'", "_run_module_as_main"), "KeyError: 'layer'"),
        (traceback("KeyError: 'layer'", prefix="[rank3]: ") + "[rank3]: of the model\n", "KeyError: 'layer'"),
        ("terminate called after throwing\n  what():  no layer\n", "terminate called after throwing"),
    ],
)
def test_a_log_that_ends_in_a_fatal_error(last_error, log, error):
    assert last_error("loading\n" + log) == error


@pytest.mark.parametrize(
    "log",
    [
        "",
        traceback("ImportError: no fast kernels"),
        traceback("RuntimeError: no fast kernels", "<module>"),
        traceback(OOM) + "a smaller batch will do\n",
        traceback(OOM) + "\rLoading:  10%|#  | 1/10",
        traceback(OOM, prefix="WARNING 08-04 19:08:13 [ops.py:1] "),
        traceback("KeyError: 'flags'", "_run_module_as_main") + "the helper is not needed\n",
        traceback("KeyError: 'layer'", prefix="[rank3]:W0804 19:08:13 a.py:1] "),
        traceback("KeyError: 'layer'", prefix="[rank3]: ") + "loading\n",
        "E failed call to cuInit: CUDA_ERROR_NO_DEVICE\n",
        *(f"{line}\n" for line in HARMLESS),
    ],
)
def test_one_that_the_program_may_have_survived(last_error, log):
    assert last_error(log) is None


def test_a_profile_can_call_the_line_harmless(last_error):
    assert last_error(traceback(OOM), harmless=["Tried to allocate 2"]) is None
