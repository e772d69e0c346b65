"""Run Debian's `docker-registry` on loopback, and push small images to it."""

import contextlib
import gzip
import hashlib
import http.client
import io
import json
import socket
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.cli import wait_until
from tests.support.ports import free_port

USER, PASSWORD = "ci", "swordfish-swordfish"
_BCRYPT_OF_PASSWORD = "$2b$04$E5akDVrNSkPhhC2GIpm9PediEOjNW.qiCw6EzkFmRQpaELlxJMXQy"
_OCI = "application/vnd.oci.image"
BINARY = b"\x7fELF\0"


@dataclass
class Link:
    target: str
    type: bytes = tarfile.SYMTYPE


def layer(files, compress=gzip.compress):
    """Each file is a text, bytes, a `Link`, or None for a folder."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member, data = tarfile.TarInfo(name), b""
            if isinstance(content, Link):
                member.type, member.linkname = content.type, content.target
            elif content is None:
                member.type = tarfile.DIRTYPE
            else:
                data = content.encode() if isinstance(content, str) else content
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    return compress(packed.getvalue())


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@dataclass
class Registry:
    """Two servers of the same images: one at `host` for anyone, and one that needs a login."""

    host: str
    private_host: str
    folder: Path

    def push(self, name, *layers, os="linux", **config):
        """Return the descriptor of the manifest, which is tagged `1`."""
        rootfs = {"type": "layers", "diff_ids": []}
        settings = json.dumps({"os": os, "rootfs": rootfs, "config": config}).encode()
        return self._manifest(
            name,
            f"{_OCI}.manifest.v1+json",
            config=self._blob(name, settings, f"{_OCI}.config.v1+json"),
            layers=[self._blob(name, each, f"{_OCI}.layer.v1.tar") for each in layers],
        )

    def push_index(self, name, by_platform):
        manifests = [
            {**each, "platform": dict(zip(("os", "architecture"), key.split("/"), strict=True))}
            for key, each in by_platform.items()
        ]
        return self._manifest(name, f"{_OCI}.index.v1+json", manifests=manifests)

    def file_of(self, blob):
        (found,) = self.folder.glob(f"**/blobs/**/{_digest(blob).partition(':')[2]}/data")
        return found

    def _blob(self, name, data, kind):
        upload = urlsplit(self._send("POST", f"/v2/{name}/blobs/uploads/").getheader("Location"))
        self._send("PUT", f"{upload.path}?{upload.query}&digest={_digest(data)}", data)
        return {"mediaType": kind, "digest": _digest(data), "size": len(data)}

    def _manifest(self, name, kind, **fields):
        data = json.dumps({"schemaVersion": 2, "mediaType": kind, **fields}).encode()
        self._send("PUT", f"/v2/{name}/manifests/1", data, kind)
        return {"mediaType": kind, "digest": _digest(data), "size": len(data)}

    def _send(self, method, path, data=b"", kind="application/octet-stream"):
        with contextlib.closing(http.client.HTTPConnection(self.host)) as connection:
            connection.request(method, path, data, {"Content-Type": kind})
            response = connection.getresponse()
            assert response.status in (201, 202), response.read()
            return response


@contextlib.contextmanager
def running_registry(folder):
    (folder / "htpasswd").write_text(f"{USER}:{_BCRYPT_OF_PASSWORD}\n")
    login = {"auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}}
    with _server(folder) as host, _server(folder, **login) as private_host:
        yield Registry(host, private_host, folder)


@contextlib.contextmanager
def _server(folder, **settings):
    port = free_port()
    storage = {"filesystem": {"rootdirectory": str(folder)}}
    config = {"version": 0.1, "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    (folder / f"{port}.yml").write_text(json.dumps(config | settings))
    command = ["docker-registry", "serve", folder / f"{port}.yml"]

    def is_up():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_up)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()
