"""Secrets that no well-known name or shape gives away."""

import pytest

from orchestrator import redaction
from orchestrator.redaction import Redactor
from orchestrator.runs.folder import secrets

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
        "https://example.com/org/DeepLearningExamples.git https://example.com/org/GenerativeAIExamples",
        "https://example.com/job/L0MergeRequestPerfSanity/12/",
        f"https://example.com/packages/ab/cd/{'a1' * 30}/engine.whl",
        "Unexpected key: 'model.layers.0.weight', and key=kv_cache_config",
    ],
)
def test_a_name_stays_readable(text):
    assert Redactor().text(text) == text


def masked(folder, text):
    (folder / "file").write_text(text)
    with secrets.mask_of(folder).open(folder / "file") as file:
        return file.read().decode()


@pytest.mark.parametrize("word", ["artifact", "fingerprint", "benchmark", "post-merge", "completions"])
def test_no_variable_of_a_ci_changes_a_key_or_a_choice_in_a_copy(tmp_path, monkeypatch, word):
    monkeypatch.setenv("CACHE_KEY", word)
    stored = '{"artifact_digest": 1, "fingerprints": 2, "all": ["benchmark", "post-merge", "completions"]}'
    assert masked(tmp_path, stored) == stored


@pytest.mark.parametrize("secret", ["q7Zp0aLw", "letmeinn"])
def test_a_secret_before_a_quote_and_a_colon_is_not_taken_for_a_key(tmp_path, monkeypatch, secret):
    monkeypatch.setenv("HOOK_TOKEN", secret)
    said = masked(tmp_path, f'Post "https://example.com/{secret}": refused')
    assert said == 'Post "https://example.com/********": refused'
