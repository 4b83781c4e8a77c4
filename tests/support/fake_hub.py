"""A loopback Hub: paged listings, redirects to another origin, and ranges."""

import hashlib
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.support.wine import IS_WINE

COMMIT = "c0ffee" + "0" * 34
UNREACHABLE = ("offline", "connection", "rate-limited", "refused")  # why the real one may fail
_PAGE = 3


class _Handler(BaseHTTPRequestHandler):
    timeout = 5 if IS_WINE else None  # there a blocked send may go on after its client has left

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def do_GET(self):
        hub, address = self.server.hub, urlsplit(self.path)
        path, query = unquote(address.path), parse_qs(address.query)
        hub.requests.append((self.server is hub.hub_server, path, self.headers))
        if hub.pauses and path.endswith(hub.pauses[0][0]):
            return self.reply(429, Retry_After=hub.pauses.pop(0)[1])
        if self.headers.get("Authorization") == "Bearer hf_revoked":
            return self.reply(401, X_Error_Message="Invalid credentials in Authorization header")
        if self.server is hub.file_server:
            return self.send_file(hub, path[1:])
        if hub.rate_limited:
            return self.reply(429, RateLimit='"api";r=0;t=42')
        if path == "/api/models":
            names = {"/".join(name.split("/")[:2]) for name in hub.files}
            return self.reply(
                200, [{"id": n, "downloads": 7} for n in sorted(names) if query["search"][0] in n]
            )
        match = re.fullmatch(
            r"(?:/api/models)?/([^/]+/[^/]+)/(revision|tree|resolve)/[^/]+/?(.*)", path
        )
        names = [name for name in hub.files if match and name.startswith(match[1] + "/")]
        if not names:
            return self.reply(401, X_Error_Code="RepoNotFound")
        if match[2] == "revision":
            return self.reply(200, {"sha": COMMIT, **hub.about})
        if match[2] == "tree":
            return self.send_listing(hub, match[1], names, int(query.get("cursor", ["0"])[0]))
        if hub.gated and self.headers.get("Authorization") != "Bearer hf_theRightToken":
            return self.reply(401, X_Error_Code="GatedRepo")
        return self.reply(302, Location=f"{hub.file_url}/{match[1]}/{quote(match[3], safe='')}")

    def send_listing(self, hub, repository, names, start):
        entries = [
            {
                "type": "file",
                "path": name.removeprefix(repository + "/"),
                "size": len(hub.files[name]),
                "lfs": {"oid": hub.checksums[name]},
            }
            for name in names
        ]
        entries.append({"type": "directory", "path": "folder.gguf", "size": 0})
        address = f"{hub.url}{urlsplit(self.path).path}?recursive=true&cursor={start + _PAGE}"
        following = f'<{address}>; rel="next"'
        self.reply(
            200,
            entries[start : start + _PAGE],
            **({"Link": following} if start + _PAGE < len(entries) else {}),
        )

    def send_file(self, hub, name):
        if name not in hub.files:
            return self.reply(404)
        hub.before_sending()
        data, status = hub.files[name], 200
        headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"'} if hub.sends_etags else {}
        if (
            (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")))
            and hub.honours_ranges
            and self.headers.get("If-Range") in (None, headers.get("ETag"))
        ):
            start, end = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
            status, headers["Content_Range"] = 206, f"bytes {start}-{end}/{len(data)}"
            data = data[start : end + 1]
        return self.reply(status, data[: hub.drop_after], Content_Length=len(data), **headers)


class FakeHub:
    def __init__(self):
        self.files, self.checksums, self.requests = {}, {}, []
        self.gated = self.rate_limited = False
        self.honours_ranges, self.sends_etags = True, False
        self.pauses = []  # each is the end of a path, and the Retry-After of one 429 for it
        self.about = {}  # more keys for each revision
        self.before_sending = lambda: None
        self.drop_after = None  # bytes of each reply
        self.hub_server, self.file_server = (
            ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)
        )
        self.url, self.file_url = (
            f"http://127.0.0.1:{s.server_port}" for s in (self.hub_server, self.file_server)
        )

    def put(self, name, content):
        self.files[name] = content if isinstance(content, bytes) else Path(content).read_bytes()
        self.checksums[name] = hashlib.sha256(self.files[name]).hexdigest()

    def __enter__(self):
        for server in (self.hub_server, self.file_server):
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in (self.hub_server, self.file_server):
            server.shutdown()
            server.server_close()
