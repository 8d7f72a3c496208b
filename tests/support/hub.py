"""Imitations of a LenslessPiCam data set, and of the Hub server that would host it."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

import datasets
import imageio.v3 as iio
import numpy as np

REPOSITORY_ID = "owner/camera"


def write_parquet_file(path, **columns):
    """Saves columns with the `datasets` library. Arrays become embedded PNG images, as on the Hub."""
    features, values = {}, {}
    for name, column in columns.items():
        if isinstance(column[0], np.ndarray):
            features[name] = datasets.Image()
            encoded = [iio.imwrite("<bytes>", image, extension=".png") for image in column]
            values[name] = [{"bytes": content, "path": None} for content in encoded]
        else:
            features[name], values[name] = datasets.Value("int64"), column
    path.parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_dict(values, datasets.Features(features)).to_parquet(path, batch_size=2)


class HubRequestHandler(http.server.BaseHTTPRequestHandler):
    """Implements the Hub's endpoints for repository information, file listings and ranged downloads."""

    def do_GET(self):
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        root = self.server.root
        if match := re.fullmatch(rf"/api/datasets/{REPOSITORY_ID}/tree/main/?(.*)", path):
            self._send_entries(
                (root / match[1]).glob("**/*" if "recursive=true" in self.path.lower() else "*")
            )
        elif re.fullmatch(rf"/api/datasets/{REPOSITORY_ID}(/revision/main)?", path):
            self._send_content(json.dumps({"id": REPOSITORY_ID, "sha": "0" * 40}).encode())
        elif match := re.fullmatch(rf"/datasets/{REPOSITORY_ID}/resolve/main/(.*)", path):
            content = (root / match[1]).read_bytes()
            if byte_range := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                content = content[int(byte_range[1]) : int(byte_range[2]) + 1]
            self.server.downloaded_byte_count += len(content)
            self._send_content(content, 206 if byte_range else 200)
        else:
            self._send_content(b"{}", 404, {"X-Error-Code": "RepoNotFound"})

    def do_POST(self):
        form = urllib.parse.parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self._send_entries(path for name in form["paths"] if (path := self.server.root / name).exists())

    def log_message(self, *_):
        pass

    def _send_entries(self, paths):
        entries = [
            {
                "type": "file" if path.is_file() else "directory",
                "path": path.relative_to(self.server.root).as_posix(),
                "size": path.stat().st_size,
                "oid": hashlib.sha1(path.read_bytes() if path.is_file() else b"").hexdigest(),
            }
            for path in paths
        ]
        self._send_content(json.dumps(entries).encode())

    def _send_content(self, content, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


@contextlib.contextmanager
def serve_dataset(root):
    """Serves the directory `root` as the data set `REPOSITORY_ID`, on a free loopback port."""
    with http.server.HTTPServer(("127.0.0.1", 0), HubRequestHandler) as server:
        server.root, server.downloaded_byte_count = root, 0
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
