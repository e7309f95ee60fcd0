"""Secrets that no well-known name or shape gives away."""

import pytest

from orchestrator import redaction
from orchestrator.redaction import Redactor

COMMIT = "0123456789abcdef0123456789abcdef01234567"


@pytest.mark.parametrize(
    ("definition", "secret"),
    [
        ({"env": {"KEY": "hunter2-hunter2"}}, "hunter2-hunter2"),
        ({"env": {"PASS": "hunter2"}}, "hunter2"),
        ({"env": {"DB_PW": "correcthorse"}}, "correcthorse"),
        ({"args": ["--key", "hunter2-hunter2"]}, "hunter2-hunter2"),
        ({"env": {"CHAT_WEBHOOK_URL": "https://example.com/hook/short"}}, "https://example.com/hook/short"),
        (
            {"setup": "curl https://example.com/T1/q7Zp0aLw3XkR9vTn2mYc8dEf"},
            "q7Zp0aLw3XkR9vTn2mYc8dEf",
        ),
        ({"build": "conda install -c https://example.com/t/abcd-efgh/channel a"}, "abcd-efgh"),
        (
            {"setup": "curl https://example.com/ping/1b4e28ba-2fa1-11d2-883f-0016d3cca427/start"},
            "1b4e28ba-2fa1-11d2-883f-0016d3cca427",
        ),
    ],
)
def test_it_is_hidden_there_and_wherever_a_log_echoes_it(definition, secret):
    redactor = Redactor(definition)
    assert redactor.text(f"401 for {secret} in a.json") == "401 for *** in a.json"
    assert secret not in str(redaction.redacted_throughout(definition, redactor))


@pytest.mark.parametrize(
    "text",
    [
        f"https://example.com/org/engine/archive/{COMMIT}.tar.gz",
        "https://example.com/models/DeepSeek-R1-0528-NVFP4-v2/resolve/main/config.json",
        "https://example.com/wheels/engine-1.2.0rc6-cp312-cp312-manylinux_2_28_aarch64.whl",
        "https://example.com/t/${CHANNEL_TOKEN}/internationalisations",
        "KEY=/home/me/.ssh/id_ed25519 PASS=2",
    ],
)
def test_a_name_stays_readable(text):
    assert Redactor().text(text) == text
