"""Servers of a local folder, as a web server, Azure's blob service and the Hub speak of one."""

import email.utils
import functools
import hashlib
import json
import mmap
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.sax.saxutils import escape

from tests.remote.proxy import Server


def etag_of(path):
    return _hash_of(path, path.stat().st_ctime_ns)


@functools.cache
def _hash_of(path, changed):
    return hashlib.sha1(path.read_bytes()).hexdigest()


def date_of(path):
    return email.utils.formatdate(path.stat().st_mtime, usegmt=True)


class Web(Server):
    """It never heeds If-Match. `allows(request)` says whether a request is let in."""

    def __init__(self, root, heeds_range=True, versions=("ETag", "Last-Modified")):
        self.root, self.heeds_range, self.versions = root, heeds_range, versions
        self.allows, self.requests, self.sent_nbytes = lambda request: True, [], 0
        super().__init__()

    def answer(self, request):
        self.requests.append(request.path)
        if not self.allows(request):
            return request.reply(403, f"{request.path} {request.headers}".encode())
        parts = urlsplit(request.path)
        query = {name: values[0] for name, values in parse_qs(parts.query).items()}
        self.route(request, unquote(parts.path).lstrip("/"), query)

    def route(self, request, path, query):
        self.send_file(request, self.root / query.get("id", path))

    def send_file(self, request, path):
        if not path.is_file():
            return request.reply(404)
        with open(path, "rb") as file:
            data, status = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), 200
        known = {"ETag": f'"{etag_of(path)}"', "Last-Modified": date_of(path)}
        headers = {name: known[name] for name in self.versions}
        if request.span and self.heeds_range:
            start, stop = request.span[0], min(request.span[1], len(data))
            if start >= stop:
                return request.reply(416)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            data, status = data[start:stop], 206
        self.sent_nbytes += len(data) * (request.command == "GET")
        request.reply(status, data, headers)


class Azure(Web):
    """Its listings have two entries a page, and their ETags no quotes."""

    def route(self, request, path, query):
        if query.get("comp") != "list":
            return self.send_file(request, self.root / path.partition("/")[2])
        prefix, entries = query.get("prefix", ""), {}
        for file in sorted(filter(lambda path: path.is_file(), self.root.rglob("*"))):
            name = str(file.relative_to(self.root))
            if not name.startswith(prefix):
                continue
            if "delimiter" in query and "/" in name[len(prefix) :]:
                name = prefix + name[len(prefix) :].partition("/")[0] + "/"
                entries[name] = f"<BlobPrefix><Name>{escape(name)}</Name></BlobPrefix>"
                continue
            entries[name] = (
                f"<Blob><Name>{escape(name)}</Name><Properties>"
                f"<Last-Modified>{date_of(file)}</Last-Modified><Etag>{etag_of(file)}</Etag>"
                f"<Content-Length>{file.stat().st_size}</Content-Length>"
                "<Content-Type>binary</Content-Type></Properties></Blob>"
            )
        start = int(query.get("marker", 0))
        page = "".join(sorted(list(entries.values())[start : start + 2]))
        marker = f"<NextMarker>{start + 2}</NextMarker>" if start + 2 < len(entries) else ""
        body = f"<EnumerationResults><Blobs>{page}</Blobs>{marker}</EnumerationResults>"
        request.reply(200, body.encode())


class Hub(Web):
    """The dataset owner/name. Each commit is a folder. Large files are on another host."""

    def __init__(self, root, cdn):
        self.cdn, self.branches, self.signature = cdn, {}, "first-signature"
        cdn.allows = lambda request: (
            request.path.endswith(f"?Signature={self.signature}")
            and "Authorization" not in request.headers
        )
        super().__init__(root)

    def route(self, request, path, query):
        is_api, path = path.startswith("api/"), path.removeprefix("api/")
        if not f"{path}/".startswith("datasets/owner/name/"):
            return request.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        action, revision, *rest = (*path.split("/")[3:], "", "")
        commit = self.branches.get(revision or "main", revision)
        place = self.root.joinpath(commit, *rest)
        if not place.exists():
            return request.reply(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        if is_api and action == "tree":
            return self.send_tree(request, self.root / commit, place, query)
        if is_api:
            return request.reply(200, json.dumps({"id": "owner/name", "sha": commit}).encode())
        if place.stat().st_size < 20_000:
            return self.send_file(request, place)
        location = f"{self.cdn.url}/{quote(str(place.relative_to(self.root)))}"
        request.reply(302, b"", {"Location": f"{location}?Signature={self.signature}"})

    def send_tree(self, request, top, folder, query):
        is_recursive = query.get("recursive", "").lower() == "true"
        entries = [
            {"path": str(path.relative_to(top)), "type": "directory", "oid": "0"}
            | (
                {"type": "file", "oid": etag_of(path), "size": path.stat().st_size}
                if path.is_file()
                else {}
            )
            for path in sorted(folder.rglob("*") if is_recursive else folder.iterdir())
        ]
        start = int(query.get("cursor", 0))
        following = f"{self.url}{urlsplit(request.path).path}?recursive={is_recursive}"
        link = {"Link": f'<{following}&cursor={start + 2}>; rel="next"'}
        body = json.dumps(entries[start : start + 2]).encode()
        request.reply(200, body, link if start + 2 < len(entries) else {})
