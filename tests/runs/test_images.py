"""An image is known by its content, against a real registry."""

import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from orchestrator.definitions.selection import Selection, select
from orchestrator.errors import UserError
from orchestrator.model.cluster import Cluster, Container
from orchestrator.model.plan import CasePlan
from orchestrator.model.stage import Source, with_source
from orchestrator.planning import planner
from orchestrator.planning.containers import enroot
from orchestrator.planning.host import Host
from orchestrator.planning.locations import Locations
from orchestrator.runs.folder import work
from orchestrator.runs.folder.run import Settings
from orchestrator.runs.prepare import create, images
from orchestrator.service import cleaning
from orchestrator.sources import digests
from orchestrator.sources import registry as registry_client
from orchestrator.studies.study import Study, StudyOptions
from orchestrator.verdicts import description
from tests.engines import stages
from tests.support import needs
from tests.support.registry import UNREACHABLE, Registry, install_enroot

DIGEST = "sha256:" + "a" * 64
MANIFEST = json.dumps({"config": {}, "layers": []}).encode()
MANIFEST_DIGEST = f"sha256:{hashlib.sha256(MANIFEST).hexdigest()}"


@pytest.fixture(autouse=True)
def without_enroot_settings(monkeypatch):
    for name in ("ENROOT_CONFIG_PATH", "ENROOT_ALLOW_HTTP"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "registry") as running:
        yield running


@pytest.fixture
def serve(monkeypatch):
    """Starts web servers, each from a function that gives a request's status, headers and body."""
    servers = []

    def start(answer, host="127.0.0.1"):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers, body = answer(self)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        servers.append(server := ThreadingHTTPServer((host, 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"{host}:{server.server_port}"

    monkeypatch.setenv("ENROOT_ALLOW_HTTP", "y")
    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def identify(name, arch="x86_64"):
    cluster, host = Cluster("site", arch=arch), Host.here()
    return images.identify(Locations(cluster, host).chosen_image(str(name)), cluster, host)


def write_credentials(home, *lines):
    (home / "config/enroot").mkdir(parents=True, exist_ok=True)
    (home / "config/enroot/.credentials").write_text("".join(f"{line}\n" for line in lines))


def planned(tmp_path, name, image_id, **container):
    cluster = Cluster("site", workdir=str(tmp_path / "work"), container=Container(name, **container))
    [stage] = select(Selection([str(stages.write(tmp_path, "trtllm"))])).stages
    return cluster, planner.plan(
        with_source(stage, Source(image_id=image_id)), cluster, Host.here(), simulate=True
    )


def fetched(tmp_path, folder, name, image_id):
    """Imports an image for a live run in `folder`, and gives the file in the cache."""
    cluster, plan = planned(tmp_path, name, image_id)
    run = create.from_plans(tmp_path / folder, [plan], Settings(cluster, simulate=True))
    [case] = plan.cases
    assert images.fetch(run, case.image, case.image_file, threading.Event(), image_id) is None
    return Path(case.image_file)


# Tags


def test_a_tag_is_known_by_the_digest_that_it_has_now(registry):
    for text in ("monday", "tuesday"):
        digest = registry.push("llm/engine:nightly", text)
        assert identify(f"{registry.address}/llm/engine:nightly") == digest


def test_a_list_gives_the_image_of_the_clusters_architecture(registry):
    entries = registry.push_list("engine:latest", amd64="intel", arm64="arm")
    name = f"{registry.address}/engine"
    assert (identify(name), identify(name, "aarch64")) == (entries["amd64"], entries["arm64"])
    assert not images.is_content(identify(name, "ppc64le"))


def test_a_tag_without_a_digest_equals_nothing(registry):
    names = [f"{registry.address}/missing:1", f"{UNREACHABLE}/engine:1", "dockerd://engine:1"]
    ids = {identify(name) for name in names * 2}
    assert len(ids) == 6 and not any(map(images.is_content, ids))


@pytest.mark.parametrize("version", [f"@{DIGEST}", f":1.0@{DIGEST}", f":{DIGEST}"])
def test_a_pinned_image_needs_no_registry(version):
    assert identify(f"{UNREACHABLE}/engine{version}") == DIGEST


@pytest.mark.parametrize(
    ("name", "place", "without_version"),
    [
        ("ubuntu", (None, "registry-1.docker.io", "library/ubuntu", "latest"), "ubuntu"),
        (f"ubuntu@{DIGEST}", (None, "registry-1.docker.io", "library/ubuntu", DIGEST), "ubuntu"),
        ("docker.io/a/b:1", (None, "registry-1.docker.io", "a/b", "1"), "docker.io#a/b"),
        ("docker://$me@r.test:5000/a/b:v1", ("$me", "r.test:5000", "a/b", "v1"), "$me@r.test:5000#a/b"),
        (f"me@a.test@r.test#a:1@{DIGEST}", ("me@a.test", "r.test", "a", DIGEST), "me@a.test@r.test#a"),
    ],
)
def test_references_are_read_as_enroot_reads_them(name, place, without_version):
    reference = enroot.reference(name)
    found = enroot.locate(reference)
    assert (found.user, found.registry, found.repository, found.version) == place
    assert enroot.pinned(reference, DIGEST) == f"{without_version}:{DIGEST}"


@pytest.mark.parametrize(
    "body",
    [
        b"<html>",
        b"[]",
        b"null",
        b'{"manifests": [1]}',
        b'{"schemaVersion": 1}',
        b"[" * 100_000,
        MANIFEST + b" " * (5 << 20),
    ],
    ids=range(7),
)
def test_an_answer_that_is_no_manifest_gives_no_digest(serve, body):
    assert not images.is_content(identify(f"{serve(lambda _: (200, {}, body))}/engine:1"))


def test_a_registry_that_hangs_gives_no_digest(serve, monkeypatch):
    monkeypatch.setattr(registry_client, "DEADLINE", 0.1)
    released = threading.Event()

    def hang(_):
        released.wait()
        return 200, {}, MANIFEST

    assert not images.is_content(identify(f"{serve(hang)}/engine:1"))
    released.set()


# Credentials


def test_a_private_registry_is_asked_with_enroots_settings(registry, tmp_path, home, monkeypatch):
    digest = registry.push("engine:1", "private")
    key, certificate, users = (tmp_path / name for name in ("key.pem", "certificate.pem", "htpasswd"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    request += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [needs.program("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True
    )
    users.write_text("me:$2b$04$x4sASa8wvBQJ6LBDW0VXKeTQNKp9/kCKFRyzUdERmBC.RJvoM9jB2\n")  # of "opensesame"
    configuration = tmp_path / "enroot.conf"
    configuration.write_text(f"SSL_CERT_FILE {certificate}\nENROOT_CONFIG_PATH ${{XDG_CONFIG_HOME}}/enroot\n")
    (tmp_path / "enroot").write_text(f'#!/bin/sh\nconfig::init "{configuration}"\n')
    (tmp_path / "enroot").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    settings = {
        "http": {"tls": {"certificate": str(certificate), "key": str(key)}},
        "auth": {"htpasswd": {"realm": "test", "path": str(users)}},
    }
    with Registry(tmp_path / "registry", **settings) as private:
        name = f"{private.address}/engine:1"
        assert not images.is_content(identify(name))
        for password in ("opensesame", "$(echo open)sesame"):
            write_credentials(home, f"machine 127.0.0.1 login me password {password}")
            assert identify(name) == digest


@pytest.mark.parametrize(
    ("hosts", "sent"),
    [
        ((), None),
        (("127.0.0.1",), None),
        (("127.0.0.2",), None),
        (("127.0.0.1", "127.0.0.2"), "Basic bWU6Mg=="),
    ],
)
def test_a_token_service_gets_only_the_password_that_is_meant_for_it(serve, home, monkeypatch, hosts, sent):
    write_credentials(home, *(f"machine {host} login me password {host[-1]}" for host in hosts))
    (netrc := home / "netrc").write_text("default login other password other\n")
    monkeypatch.setenv("NETRC", str(netrc))
    seen = []

    def tokens(request):
        seen.append((request.path, request.headers["Authorization"]))
        return 200, {}, b'{"token": "granted"}'

    def storage(request):
        seen.append((request.path, request.headers["Authorization"]))
        return 200, {}, MANIFEST

    challenge = f'Bearer realm="http://{serve(tokens, "127.0.0.2")}/token",service="test"'
    elsewhere = f"http://{serve(storage, '127.0.0.3')}/stored"

    def manifests(request):
        if request.headers["Authorization"] == "Bearer granted":
            return 307, {"Location": elsewhere}, b""
        return 401, {"WWW-Authenticate": challenge}, b""

    assert identify(f"{serve(manifests)}/engine:1") == MANIFEST_DIGEST
    assert seen == [("/token?service=test", sent), ("/stored", None)]


# Importing


def test_what_was_resolved_is_imported_once_though_the_tag_moves(slurm, registry, tmp_path, monkeypatch):
    imports = install_enroot(tmp_path / "bin", monkeypatch)
    name = f"{registry.address}/engine:nightly"
    monday = registry.push("engine:nightly", "monday")
    tuesday = registry.push("engine:nightly", "tuesday")
    texts = [
        fetched(tmp_path, f"run{n}", name, id_).read_text() for n, id_ in enumerate([monday, tuesday, monday])
    ]
    assert texts == ["monday", "tuesday", "monday"] and len(imports()) == 2


def test_a_job_that_pulls_its_image_pulls_it_by_digest(tmp_path):
    def flags(image_id):
        _, plan = planned(tmp_path, f"{UNREACHABLE}/engine:nightly", image_id, cache=False)
        return dict(flag.split("=", 1) for flag in plan.cases[0].servers[0].srun if "=" in flag)

    resolved, unresolved = flags(DIGEST), flags("import:1")
    assert resolved["--container-image"] == f"{UNREACHABLE}#engine:{DIGEST}"
    assert unresolved["--container-image"] == f"{UNREACHABLE}#engine:nightly"
    assert resolved["--container-name"] != unresolved["--container-name"]


def test_copies_without_a_digest_last_only_while_their_run_or_study_does(
    slurm, registry, tmp_path, monkeypatch
):
    install_enroot(tmp_path / "bin", monkeypatch)
    name = f"{registry.address}/engine:1"
    by_digest = fetched(tmp_path, "known", name, registry.push("engine:1", "engine"))
    (tmp_path / "study").mkdir()
    work.STUDY.manifest.path(tmp_path / "study").write_text("{}")
    folders = ("work/runs/live", "over", "study/rounds/1")
    live, over, of_study = (fetched(tmp_path, folder, name, f"import:{folder}") for folder in folders)
    for folder in ("known", "over", "study/rounds/1"):
        work.RUN.result.path(tmp_path / folder).write_text("{}")
    last = fetched(tmp_path, "last", name, "import:last")
    assert set(last.parent.glob("*.sqsh")) == {by_digest, live, of_study, last}
    assert not list(last.parent.rglob(f"{over.stem}*"))

    work.RUN.result.path(tmp_path / "last").write_text("{}")
    cleaned = cleaning.clean(Cluster("site", workdir=str(tmp_path / "work")), 0)
    assert str(last) in cleaned.removed and live.exists()


@pytest.mark.parametrize("folders", [("run", "run"), ("study/rounds/1", "study/rounds/2")])
def test_a_copy_without_a_digest_is_not_replaced_once_it_was_used(
    slurm, registry, tmp_path, monkeypatch, folders
):
    imports = install_enroot(tmp_path / "bin", monkeypatch)
    registry.push("engine:1", "monday")
    name = f"{registry.address}/engine:1"
    (tmp_path / "study").mkdir()
    work.STUDY.manifest.path(tmp_path / "study").write_text("{}")
    fetched(tmp_path, folders[0], name, "import:1").unlink()
    with pytest.raises(AssertionError, match="its tag may have moved"):
        fetched(tmp_path, folders[1], name, "import:1")
    assert len(imports()) == 1


@pytest.mark.parametrize(("image_id", "named"), [(DIGEST, DIGEST), ("import:1", None)])
def test_a_result_names_no_content_for_a_tag_that_its_job_pulled(tmp_path, image_id, named):
    _, plan = planned(tmp_path, f"{UNREACHABLE}/engine:nightly", image_id, cache=False)
    assert description.of_plan(plan.cases[0], valid=True).image_id == named


def test_a_study_refuses_a_tag_that_each_job_would_pull(slurm, tmp_path):
    cluster = Cluster("site", container=Container(f"{UNREACHABLE}/engine:nightly", cache=False))
    [stage] = select(Selection([str(stages.write(tmp_path, "trtllm"))])).stages
    study = Study(tmp_path / "hunt", StudyOptions("hunt", Settings(cluster, simulate=True)), None, None)
    with pytest.raises(UserError, match="gives no digest"):
        study.create("identity", {}, stage)


# Files


@pytest.fixture
def readings(monkeypatch):
    """The files that were read whole."""
    paths = []
    read = digests._read
    monkeypatch.setattr(digests, "_read", lambda path: paths.append(path) or read(path))
    return paths


def test_a_file_is_read_once_for_all_runs(tmp_path, readings):
    (image := tmp_path / "engine.sqsh").write_bytes(content := b"a" * digests.SMALL)
    for _ in range(2):
        digests._known.clear()  # as in a new process
        assert identify(image) == f"sha256:{hashlib.sha256(content).hexdigest()}"
    assert len(readings) == 1


@pytest.mark.parametrize("size", [10, digests.SMALL])
@pytest.mark.parametrize("by_rename", [False, True])
def test_a_change_shows_though_size_and_mtime_stay(tmp_path, size, by_rename):
    image = tmp_path / "engine.sqsh"
    written = tmp_path / "draft" if by_rename else image
    for letter in b"abcdef":
        written.write_bytes(content := bytes([letter]) * size)
        os.utime(written, (0, 0))
        written.replace(image)
        assert digests.file_digest(image) == hashlib.sha256(content).hexdigest()


def test_a_file_is_read_once_in_a_run_where_nothing_can_be_remembered(tmp_path, monkeypatch, readings):
    (image := tmp_path / "engine.sqsh").write_bytes(b"a" * digests.SMALL)
    monkeypatch.setenv("XDG_STATE_HOME", str(image / "no-folder"))
    assert identify(image) == identify(image) and len(readings) == 1


def test_a_file_that_is_still_being_written_is_refused(tmp_path, monkeypatch):
    (image := tmp_path / "engine.sqsh").write_bytes(b"a" * digests.SMALL)
    monkeypatch.setattr(digests, "_read", lambda path: os.truncate(path, image.stat().st_size + 1))
    with pytest.raises(UserError, match="keeps changing"):
        identify(image)


def test_a_file_that_changes_after_it_was_resolved_is_not_measured(tmp_path):
    (image := tmp_path / "engine.sqsh").write_text("old")
    case = CasePlan("case", "case-1", image=str(image), source=Source(image_id=identify(image)))
    image.touch()
    assert images.changed(case) is None
    image.write_text("new")
    assert "has changed" in images.changed(case).message
    image.unlink()
    assert images.changed(case) and not images.is_content(identify(image))
