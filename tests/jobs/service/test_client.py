"""For whom the commands make their MUNGE credential."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from somebus_sim import InputError
from somebus_sim.cli.batch.status_text import status_text
from somebus_sim.jobs import page_link
from somebus_sim.jobs.service import client, munge


class AsksForALogin(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200 if "Authorization" in self.headers else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"token": "t"}')


@pytest.fixture
def readers(tmp_path, monkeypatch):
    """Serve on loopback, and list the user for whom each credential is made."""
    made_for = []
    monkeypatch.setattr(munge, "credential", lambda socket, reader: made_for.append(reader))
    monkeypatch.setenv("SOMEBUS_SITE_FILE", str(tmp_path / "site.toml"))
    with HTTPServer(("127.0.0.1", 0), AsksForALogin) as server:
        monkeypatch.setenv("SOMEBUS_SERVER", f"127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield made_for
        server.shutdown()


def test_by_default_only_the_listener_can_decode_the_credential(readers):
    assert page_link().endswith("#login=t")
    assert readers == [os.geteuid()]


def test_the_site_file_may_name_the_user(readers, tmp_path):
    (tmp_path / "site.toml").write_text('service_user = "daemon"')
    page_link()
    assert readers == [1]


def test_an_unknown_listener_gets_no_credential(readers, monkeypatch):
    monkeypatch.setattr(client, "_is_this_host", lambda host: False)
    with pytest.raises(InputError, match="set service_user"):
        page_link()
    assert readers == []


def test_a_range_neither_begins_in_the_past_nor_drops_its_day():
    job = {"job_id": "1", "name": "fit", "partition": "long", "state": "pending", "why": ""}
    job |= {
        "start_low": "2025-03-03T11:50:00+00:00",
        "start": "2025-03-04T09:00:00+00:00",
        "start_high": "2025-03-04T15:00:00+00:00",
        "finish": None,
    }
    service = {"as_of": "2025-03-03T12:00:00+00:00", "timezone": "UTC", "age": 1}
    service |= {"sees_all": False, "notices": []}
    text = status_text({"service": service, "jobs": [job], "total": 1})
    assert "Tue 09:00 (today 12:00 to Tue 15:00)" in text
