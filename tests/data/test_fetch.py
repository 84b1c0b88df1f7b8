"""`data fetch` and `data status`, against a server on loopback."""

import hashlib
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import sage_bench as sb
from sage_bench.cli import main
from sage_builtin.datasets.wustl_iiot import FLOWS, WustlIiot

CONTENT = f"{FLOWS.header}\n{','.join(['1'] * len(FLOWS.columns))}\n".encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(404 if "gone" in self.path else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(
            CONTENT[:50]
            if "cut" in self.path
            else CONTENT.upper()
            if "wrong" in self.path
            else CONTENT
        )

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        download = sb.Download("a.csv", f"{server.url}/a", hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setattr(WustlIiot, "downloads", [download])
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def data(tmp_path, capsys):
    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main(["data", *words, "--data-dir", str(tmp_path / "data")])
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_a_file_is_fetched_once_and_then_ready(server, data, tmp_path):
    assert "sage-bench data fetch wustl-iiot" in data("status", "wustl-iiot")[1]
    assert [data("fetch", "wustl-iiot")[0] for _ in range(2)] == [0, 0]
    assert server.asked == ["/a"]
    assert [p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()] == [CONTENT]
    assert data("status", "wustl-iiot")[1].startswith("wustl-iiot: ready")


@pytest.mark.parametrize("fault", ["gone", "cut", "wrong"])
def test_a_bad_download_leaves_nothing(server, data, tmp_path, fault):
    code, output = data("fetch", "wustl-iiot", "--mirror", f"{server.url}/{fault}")
    assert (code, server.asked) == (1, [f"/{fault}/a.csv"])
    assert "Nothing was kept" in output
    assert not list(tmp_path.iterdir())


def test_a_users_file_is_not_replaced(server, data, tmp_path):
    own = tmp_path / "data" / "wustl-iiot" / "a.csv"
    own.parent.mkdir(parents=True)
    own.write_text("mine")
    assert data("fetch", "wustl-iiot")[0] == 2
    assert (own.read_text(), server.asked) == ("mine", [])


def test_without_an_address_it_says_where_to_get_and_put_the_file(data, tmp_path):
    output = data("fetch", "x-iiotid")[1]
    assert "10.21227/mpb6-py55" in output
    assert str(tmp_path / "data" / "x-iiotid") in output
    code, output = data("status", "x-iotid")
    assert code == 2
    assert "Did you mean 'x-iiotid'?" in output


def test_neither_a_download_nor_an_archive_writes_outside_its_folder(
    server, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(WustlIiot, "downloads", [WustlIiot.downloads[0]._replace(file="../a.csv")])
    assert data("fetch", "wustl-iiot")[0] == 2
    (tmp_path / "inside").mkdir()
    monkeypatch.chdir(tmp_path / "inside")
    with zipfile.ZipFile(path := tmp_path / "inside/a.zip", "w") as archive:
        archive.writestr("../a.csv", CONTENT)
    assert len(sb.read_table([path]).frame) == 1
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]
