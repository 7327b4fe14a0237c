"""The real download code, against a server on this machine."""

import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import command, kill_when, write_domain

import dalab
from dalab.data.benchmarks import BENCHMARKS, Benchmark
from dalab.data.domains import load_domain


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves amazon.zip. While `stall` is set, it sends half of a file and then waits."""
    served = tmp_path / "served"
    write_domain(served / "zip/amazon/images", ["bike", "mug"])
    write_domain(served / "zip/__MACOSX", ["bike"])
    shutil.make_archive(served / "amazon", "zip", served / "zip")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            self.send_error(404)

        def do_GET(self):
            server.requests.append(self.path)
            content = (served / self.path[1:]).read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if server.stall else content)
            if server.stall:
                server.stalled.set()
                server.release.wait(60)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.stall, server.folder = [], False, served
    server.stalled, server.release = threading.Event(), threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("DALAB_DATA", str(tmp_path / "data"))
    monkeypatch.setitem(
        BENCHMARKS, "office31", Benchmark({"amazon": 8}, (server.url + "/{domain}.zip",))
    )
    yield server
    server.release.set()
    server.shutdown()
    server.server_close()


def test_a_zip_is_downloaded_once(server):
    for _ in range(2):
        assert load_domain("office31/amazon").labels == ["bike"] * 4 + ["mug"] * 4
    assert server.requests == ["/amazon.zip"]


def test_parquet_files_unpack_into_every_domain(server, monkeypatch):
    image = {"bytes": (server.folder / "zip/amazon/images/mug/0.png").read_bytes(), "path": None}
    names = json.dumps({"info": {"features": {"label": {"names": ["Bed", "Fan"]}}}})
    table = pa.table(
        {"image": [image] * 3, "domain": ["Art", "Real World", "Art"], "label": [1, 0, 0]}
    )
    for part in "ab":
        pq.write_table(
            table.replace_schema_metadata({"huggingface": names}), server.folder / f"{part}.parquet"
        )
    urls = (f"{server.url}/a.parquet", f"{server.url}/b.parquet")
    sha256 = {"b.parquet": hashlib.sha256((server.folder / "b.parquet").read_bytes()).hexdigest()}
    monkeypatch.setitem(
        BENCHMARKS, "officehome", Benchmark({"art": 4, "real_world": 2}, urls, sha256)
    )
    task = dalab.load_task("officehome/art", "officehome/real_world")
    assert task.examples.labels == ["Bed", "Bed", "Fan", "Fan", "Bed", "Bed"]
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("count", "sha256", "cause"),
    [(9, {}, "8 images, not 9"), (8, {"amazon.zip": "0" * 64}, "SHA256")],
)
def test_a_wrong_download_is_not_kept(server, monkeypatch, tmp_path, count, sha256, cause):
    monkeypatch.setitem(
        BENCHMARKS, "office31", Benchmark({"amazon": count}, BENCHMARKS["office31"].urls, sha256)
    )
    with pytest.raises(dalab.DalabError, match=cause):
        load_domain("office31/amazon")
    assert not list((tmp_path / "data").rglob("*.png"))


@pytest.mark.parametrize("kept", [0, 3, 1000])
def test_a_truncated_cache_of_embedded_data_is_rebuilt(cold_cache, kept):
    load_domain("moons/upright")
    [file] = cold_cache.rglob("*.npz")
    size = file.stat().st_size
    file.write_bytes(file.read_bytes()[:kept])
    assert len(load_domain("moons/upright")) == 400 and file.stat().st_size == size


def test_a_killed_download_does_not_count(server, tmp_path):
    server.stall = True
    script = f"""
from dalab.data.benchmarks import *
BENCHMARKS["office31"] = {BENCHMARKS["office31"]!r}
benchmark_folder("office31", "amazon")"""
    kill_when(server.stalled.is_set, [sys.executable, "-c", script])
    assert not (tmp_path / "data/office31/amazon").exists()
    server.stall = False
    assert len(load_domain("office31/amazon")) == 8


def test_with_no_server_the_error_says_where_to_put_a_copy(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(dalab.DalabError, match=r"Put a copy in .*office31.amazon"):
        load_domain("office31/amazon")
    write_domain(tmp_path / "data/office31/Amazon", ["bike"])
    assert len(load_domain("office31/amazon")) == 4


@pytest.mark.skipif(
    not Path(os.environ.get("DALAB_DATA", ""), "office31").is_dir(),
    reason="no Office-31 under $DALAB_DATA",
)
def test_the_real_office31():
    task = dalab.load_task("office31/amazon", "office31/webcam", "partial")
    assert (len(task.source), len(task.target), len(task.shared_classes)) == (2817, 295, 10)


@pytest.mark.slow
def test_with_no_hub_weights_fail_without_retries_and_say_what_to_copy(server, folders, tmp_path):
    server.shutdown()
    server.server_close()
    words = ["--source", folders[0], "--target", folders[1], "--out", tmp_path / "run"]
    done = subprocess.run(
        command("train", *words, "--backbone", "resnet50"),
        env=os.environ | {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(tmp_path / "hub")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "copy ~/.cache/huggingface" in done.stderr
    assert "Retrying" not in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_weights_at_hand_ask_no_server(server, resnet18, folders, tmp_path):
    words = ["--source", folders[0], "--target", folders[1], "--out", tmp_path / "run"]
    subprocess.run(
        command("train", *words, "--backbone", resnet18, "--image-size", 32),
        env=os.environ | {"HF_ENDPOINT": server.url},
        check=True,
    )
    assert not server.requests
