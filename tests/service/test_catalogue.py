"""`validate` and `list` object to what `run` refuses for the definition's sake, and to nothing else."""

import pytest

from orchestrator.service import catalogue

STAGE = """\
version: 1
name: small
hardware: {gpu: GB300, gpus_per_node: 1}
engine: vllm
model: org/model
benchmark:
  concurrency: 4
  input_tokens: 128
  output_tokens: 16
"""


@pytest.fixture
def write(tmp_path):
    def make(more):
        path = tmp_path / "stage.yaml"
        path.write_text(STAGE + more)
        return path

    return make


@pytest.mark.parametrize(
    ("more", "line", "said"),
    [
        ("ctx: {}\ngen: {}\n", 4, "vllm has no frontend for ctx and gen workers"),
        ("  chat_template: true\nagg: {}\n", 10, "benchmark.chat_template"),
        ("agg: {}\ngate:\n- {}\n- metric: accepted_length\n", 13, "the gate on accepted_length"),
        ("agg: {}\nmounts:\n- /fine\n- /my data\n", 13, "the mount '/my data:/my data'"),
        ("agg: {}\nevidence:\n- name: r\n  log: x\n  role: frontend\n", 14, "evidence rule r"),
        ("agg: {}\ncases:\n- selector: a\n- selector: b\n  frontend:\n    args: [-v]\n", 15, "frontend.args"),
    ],
)
def test_a_refusal_is_a_warning_on_its_line_and_a_mark_in_the_list(write, tmp_path, more, line, said):
    file = write(more)
    [warning] = catalogue.validate([str(file)]).problems
    assert (warning.severity, warning.file, warning.line) == ("warning", str(file), line)
    assert said in warning.message
    [row] = catalogue.list_stages(None, tmp_path, (), None).stages
    assert said in row.unsupported[0]


@pytest.mark.parametrize("more", ["  client: sa-bench\nagg: {}\n", "  dataset: /my data.json\nagg: {}\n"])
def test_what_a_profile_can_mend_is_no_warning(write, more):
    assert catalogue.validate([str(write(more))]).problems == []


def test_the_commands_agree(stagectl, write):
    file = write("ctx: {}\ngen: {}\n")
    [refusal] = stagectl.json("plan", file)["stages"][0]["unsupported"]
    assert refusal in stagectl("run", file, "--simulate", code=2).stderr
    assert refusal in stagectl("validate", file, "--strict", code=2).stderr
    assert stagectl("list", file).stdout.rstrip().endswith("small  (cannot run)")
    stagectl("validate", file, "--strict", "--set", "frontend.kind=dynamo")


def test_a_profile_under_which_nothing_can_run_gets_warnings(tmp_path):
    profile = tmp_path / "site.yaml"
    profile.write_text(
        "version: 1\nname: site\nsbatch: {comment: 'a\\b'}\ncontainer:\n  mounts:\n  - /a\n  - /b c\n"
    )
    problems = catalogue.validate([str(profile)]).problems
    assert [(problem.severity, problem.line) for problem in problems] == [("warning", 3), ("warning", 7)]


@pytest.mark.parametrize(
    ("setting", "said"),
    [("gate: {metric: accepted_length}", "the gate on accepted_length"), ("gate: {load: x}", "the load 'x'")],
)
def test_a_waived_case_is_checked_since_naming_its_stage_runs_it(stagectl, write, setting, said):
    file = write(f"agg: {{}}\ncases:\n- selector: a\n- selector: b\n  waived: slow\n  {setting}\n")
    assert said in stagectl("run", file, "--simulate", code=2).stderr
    [warning] = catalogue.validate([str(file)]).problems
    assert (warning.severity, warning.line) == ("warning", 15)
    assert said in warning.message


def test_stages_to_which_set_gives_one_name_are_refused_as_by_run(write, tmp_path):
    other = tmp_path / "other.yaml"
    other.write_text("extends: stage.yaml\nname: other\n")
    write("agg: {}\n")
    assert catalogue.validate([str(tmp_path)]).problems == []
    for name in ("third", "small"):
        [error] = catalogue.validate([str(tmp_path)], sets=[f"name={name}"]).problems
        assert error.message.startswith(f"duplicate name {name!r}")
