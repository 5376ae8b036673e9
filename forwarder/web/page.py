"""Serves the page's files, which ship in `static/` as they are written."""

from pathlib import Path

from forwarder.web.messages import Refusal, Request, Response

_FOLDER = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
# Should users' text ever be taken for markup, it still could not run or load anything.
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


def page_file(request: Request) -> Response:
    name = "index.html" if request.path == "/" else request.path.removeprefix("/static/")
    files = {str(path.relative_to(_FOLDER)): path for path in _FOLDER.rglob("*")}
    if (path := files.get(name)) is None or path.suffix not in _TYPES:
        raise Refusal(404, "the page has no such file; load / again")
    return Response(
        path.read_bytes(), _TYPES[path.suffix], headers={"Content-Security-Policy": _POLICY}
    )
