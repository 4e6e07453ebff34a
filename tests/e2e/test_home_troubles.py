"""A home that is deleted or read-only, a connection that is cut, and files of any size."""

import json
import shutil
import socket
import subprocess
import threading

import grpc
import pytest

from counterfoil.rpc.errors import error_of
from tests.support import cli
from tests.support.programs import need

CONFIG = "providers: {openai: {upstream: 'http://127.0.0.1:1'}}\n"


def test_a_command_whose_home_is_deleted_stops_and_says_so(tmp_path):
    (tmp_path / "counterfoil.yaml").write_text(CONFIG)
    program = ["sh", "-c", "echo up; exec sleep 60"]
    guard = cli.start("guard", "--budget", 1, "--", *program, cwd=tmp_path, env={"OPENAI_API_KEY": "k" * 20})
    assert guard.stdout.readline() == "up\n"
    shutil.rmtree(tmp_path / ".counterfoil")
    said = cli.finish(guard, expect=3).stderr
    assert f"{tmp_path / '.counterfoil'} was deleted" in said
    assert "Traceback" not in said
    cli.eventually(lambda: not cli.processes_of(tmp_path / ".counterfoil"))


def test_a_read_only_home_is_listed_and_refuses_a_change(tmp_path):
    cli.counterfoil("init", cwd=tmp_path)
    cli.counterfoil("authorize", "starter", "--total", 5, cwd=tmp_path)
    home = tmp_path / ".counterfoil"
    cli.eventually(lambda: not cli.processes_of(home))

    def read_only(*arguments):
        mounts = [need("bwrap"), "--dev-bind", "/", "/", "--ro-bind", home, home]
        return subprocess.run(
            [*mounts, *cli.COMMAND, *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    assert json.loads(read_only("runs", "--json").stdout or "null") == []
    assert "5.00" in read_only("ledger", "balance").stdout
    for change in (["authorize", "starter", "--total", "9"], ["run", "starter"]):
        refused = read_only(*change)
        assert (refused.returncode, f"{home} is read-only" in refused.stderr) == (2, True), refused.stderr


def test_a_cut_connection_is_told_in_plain_words():
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=lambda: server.accept()[0].close(), daemon=True).start()
        options = [("grpc.enable_http_proxy", 0)]
        channel = grpc.insecure_channel(f"127.0.0.1:{server.getsockname()[1]}", options)
        with channel, pytest.raises(grpc.RpcError) as failure:
            channel.unary_unary("/counterfoil.v1.LedgerService/GetCohort")(b"")
    assert str(error_of(failure.value)).startswith("The connection to a service was lost")
    assert "ipv4" not in str(error_of(failure.value))


@pytest.mark.parametrize(
    ("path", "size", "command", "said"),
    [
        ("big.env", 2 << 30, "guard --budget 1 --env-file big.env -- true", "big.env is larger than"),
        ("cases/no-permit/rows.jsonl", 250 << 20, "validate", "rows.jsonl:1: a line may have"),
        ("run/manifest.json", 1900 << 20, "report run", "manifest.json: it cannot be read"),
    ],
)
def test_a_huge_file_is_refused_without_being_loaded(tmp_path, path, size, command, said):
    cli.counterfoil("init", cwd=tmp_path)
    (tmp_path / "run").mkdir()
    with (tmp_path / "cases/no-permit/case.yaml").open("a") as case:
        case.write("dataset: rows.jsonl\n")
    with (tmp_path / path).open("wb") as file:
        file.truncate(size)

    confine = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))"
    assert said in cli.counterfoil(*command.split(), cwd=tmp_path, expect=2, prelude=confine).stderr
