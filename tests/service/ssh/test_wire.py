"""Messages arrive whole on a pipe into which the login files print too."""

import io
import os
import socket
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import threads
from orchestrator.service.ssh.wire import Closed, Wire

NOISE = st.binary(max_size=40) | st.sampled_from(
    [
        b"Quota: 93% used\n",
        b"no newline",
        b'{"kind": "exit", "bytes": 0}\n',
        b"\xfe",
        b"\xfe\xf1stgct",
        b"x" * 9000,
    ]
)


class NoisyPipe(io.BytesIO):
    """Before each write, another process gets its own in."""

    def __init__(self, noises):
        super().__init__()
        self._noises = iter(noises)

    def write(self, data):
        return super().write(next(self._noises, b"") + data)


@given(
    st.lists(st.tuples(st.integers(0, 9000), st.integers(0, 9000)), max_size=3), st.lists(NOISE, max_size=12)
)
def test_noise_between_any_two_writes_changes_no_message(sizes, noises):
    pipe = NoisyPipe(noises)
    sent = [("\n" * text, (bytes(range(256)) * 36)[:data]) for text, data in sizes]
    for text, data in sent:
        Wire(io.BytesIO(), pipe).send("out", data, text=text)
    wire = Wire(io.BytesIO(pipe.getvalue() + b"logout\n"), io.BytesIO())
    received = [wire.receive() for _ in sent]
    assert [(message["text"], message["data"]) for message in received] == sent
    with pytest.raises(Closed):
        wire.receive()


def test_a_torn_frame_ends_the_connection_and_gives_no_wrong_message():
    pipe = io.BytesIO()
    Wire(io.BytesIO(), pipe).send("out", b"0123456789")
    torn = pipe.getvalue().replace(b"456", b"4 banner 56")
    with pytest.raises(Closed):
        Wire(io.BytesIO(torn), io.BytesIO()).receive()


@pytest.mark.parametrize("channel", ["pipe", "socket"])
def test_large_messages_survive_a_process_that_prints_without_pause(channel):
    """sshd gives a session pipes or a socket, as it was built."""
    ends = os.pipe() if channel == "pipe" else [end.detach() for end in socket.socketpair()]
    data = os.urandom(500_000)
    with os.fdopen(ends[0], "rb") as reader, os.fdopen(ends[1], "wb") as writer:
        wire = Wire(reader, writer)
        with subprocess.Popen(["sh", "-c", "while printf 'quota '; do :; done"], stdout=writer) as chatter:
            try:
                assert reader.read(6) == b"quota "
                sending = threads.start(lambda: [wire.send("block", data) for _ in range(4)])
                assert [wire.receive()["data"] == data for _ in range(4)] == [True] * 4
                sending.result()
            finally:
                chatter.kill()


@pytest.mark.soak
def test_a_run_with_an_upload_passes_while_the_login_files_keep_printing(laptop, site, tmp_path):
    with (site.sshd.home / ".bash_profile").open("a") as profile:
        profile.write("(while printf 'Quota: 93%%'; do sleep 0.01; done) &\n")  # until the connection ends
    (tmp_path / "engine.whl").write_bytes(os.urandom(100_000))
    where = ("--simulate", "--cluster", "far.yaml", "--out", "out")
    assert laptop.json("run", "stage.yaml", "--artifact", "engine.whl", *where)["outcome"] == "passed"
    (there,) = site.workdir.glob("runs/*/report.html")
    assert (tmp_path / "out/report.html").read_bytes() == there.read_bytes()
