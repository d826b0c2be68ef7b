"""A real nginx in front of the service, set up as the manual says, on a free port of loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from helpers.servers import free_port, wait_until
from helpers.slurm import PATH

PASSWORD = "open-sesame"
_CONFIGURATION = """
daemon off;
master_process off;
pid {folder}/nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}/body;
    proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/fastcgi;
    uwsgi_temp_path {folder}/uwsgi;
    scgi_temp_path {folder}/scgi;
    server {{
        listen 127.0.0.1:{port};
        location /somebus/ {{
            auth_basic "Cluster";
            auth_basic_user_file {folder}/users;
            proxy_pass {service}/;
            proxy_set_header X-Forwarded-User $remote_user;
            proxy_set_header X-Somebus-Proxy-Secret "{secret}";
        }}
        location /somebus-commands/ {{
            proxy_pass {service}/;
        }}
    }}
}}
"""


class Proxy(NamedTuple):
    login_url: str  # where the proxy logs users in
    plain_url: str  # where it only passes requests on


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_proxy(folder, service, users):
    nginx = shutil.which("nginx", path=PATH)
    if nginx is None:
        give_up = pytest.fail if os.environ.get("SOMEBUS_NEEDS_SLURM") else pytest.skip
        give_up("nginx is not installed; `make test-slurm` installs it")
    port = free_port()
    secret = (service.state / "proxy-secret").read_text().strip()
    text = _CONFIGURATION.format(folder=folder, port=port, service=service.url, secret=secret)
    (folder / "nginx.conf").write_text(text)
    (folder / "users").write_text("".join(f"{user}:{{PLAIN}}{PASSWORD}\n" for user in users))
    command = [nginx, "-c", folder / "nginx.conf", "-e", folder / "nginx.log"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: _is_listening(port))
            origin = f"http://127.0.0.1:{port}"
            yield Proxy(f"{origin}/somebus/", f"{origin}/somebus-commands/")
        finally:
            process.terminate()
