"""The fake service's routes and HTTP handler."""

import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit


class HTTPFault(Exception):
    def __init__(self, status, code, message):
        self.status, self.body = status, {"errors": [{"code": code, "message": message}]}


class Disconnect(Exception):
    """The connection ends without a reply."""


ROUTES = [
    ("POST", "/identity/token", "token"),
    ("POST", "/v3/resources/search", "instances"),
    ("GET", "/catalog/plan", "plan"),
    ("GET", "/api/v1/backends", "backends"),
    ("GET", r"/api/v1/backends/(\w+)/(\w+)", "device"),
    ("GET", "/api/v1/instances/usage", "quota"),
    ("POST", "/api/v1/sessions", "open"),
    ("GET", "/api/v1/sessions/([^/]+)", "session"),
    ("PATCH", "/api/v1/sessions/([^/]+)", "close"),
    ("DELETE", "/api/v1/sessions/([^/]+)/close", "abort"),
    ("POST", "/api/v1/jobs", "submit"),
    ("GET", "/api/v1/jobs", "search"),
    ("GET", "/api/v1/jobs/([^/]+)", "poll"),
    ("GET", "/api/v1/jobs/([^/]+)/results", "result"),
    ("GET", "/api/v1/jobs/([^/]+)/metrics", "metrics"),
    ("POST", "/api/v1/jobs/([^/]+)/cancel", "cancel"),
]


class Handler(BaseHTTPRequestHandler):
    def _serve(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            reply = self.server.fake_service.handle_request(
                self.command, url.path, parse_qs(url.query), body, self.headers
            )
            status = 204 if reply is None else 200
        except HTTPFault as fault:
            status, reply = fault.status, fault.body
        except Disconnect:
            return
        text = reply or "" if isinstance(reply, str | None) else json.dumps(reply)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(text.encode()))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        """Keep the tests' output clean."""
