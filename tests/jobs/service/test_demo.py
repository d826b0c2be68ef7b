"""The whole service on a log that is replayed, through its clients and in a real browser."""

import subprocess
import sys

from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from helpers.browser import open_browser, phone
from helpers.servers import free_port, wait_until
from helpers.service import Service
from somebus_sim.jobs import example_log
from somebus_sim.jobs.logs.writing import log_bytes

NAME = "<img src=x onerror=alert(1)>\x1b[2J"


def check_the_clients(service, somebus):
    listed = somebus("jobs", "status", "--server", service.url, "--json").json
    waiting = next(job for job in listed["jobs"] if job["state"] == "pending")
    assert waiting["start_low"] <= waiting["start"] <= waiting["start_high"] and waiting["why"]
    printed = somebus("jobs", "status", "--job", waiting["job_id"], "--server", service.url).out
    assert "no login" in printed and "little history" in printed
    assert waiting["why"] in " ".join(printed.split())  # a long reason is wrapped
    assert "\x1b" not in printed and "<img" in printed
    assert somebus("jobs", "status", "--job", "../cluster", "--server", service.url).status == 2
    assert somebus("jobs", "status", "--job", 77, "--server", service.url).refused("no job")
    (service.state.parent / "job.sh").write_text("#!/bin/sh\n#SBATCH -n 4 -t 30\n")
    script = """
import sys
from somebus_sim import cli, jobs
assert jobs.job_status()["jobs"] and jobs.check_script("job.sh")["can_run"]
print({"torch", "pandas", "numba", "numpy", "fastapi"} & {*sys.modules})"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=service.environment)
        == b"set()\n"
    )
    assert (
        "4 processors on 1 node for 0:30:00"
        in somebus("jobs", "check", "job.sh", "--server", service.url).out
    )


def check_the_limits(service):
    assert service.send("/api/v1/check", {"options": {"comment": "x" * 70_000}})[0] == 413
    assert service.send("/api/v1/check", {"options": {"time": "soon"}})[0] == 422
    assert service.send("/api/v1/jobs?limit=1001")[1]["detail"].startswith("query.limit")
    wait_until(lambda: service.send("/api/v1/accuracy")[0] == 429)
    wait_until(lambda: service.send("/api/v1/accuracy")[0] == 200)
    metrics = service.send("/metrics")[1]
    assert "somebus_jobs_waiting" in {each.name for each in text_string_to_metric_families(metrics)}
    assert "img" not in metrics and "user0" not in metrics
    assert "/api/v1/jobs" in service.send("/openapi.json")[1]["paths"]


def check_the_page(service):
    with open_browser() as browser, phone(browser, service.url) as page:
        page.goto(service.url)
        expect(page.locator("#age")).to_contain_text(" UTC, ")
        expect(page.locator("#notices")).to_contain_text("no login")
        expect(page.locator(".jobs bdi").first).to_contain_text("<img src=x")
        page.get_by_role("link", name="Waiting").press("Enter")
        expect(page.locator(".jobs .badge").first).to_have_text("waiting")
        page.locator(".jobs a").last.press("Enter")
        expect(page.locator("dl")).to_contain_text("Submitted")
        for link, words in (
            ("Cluster", "processors in use"),
            ("Usage", "By user"),
            ("Accuracy", "Each job is scored"),
        ):
            page.get_by_role("link", name=link).press("Enter")
            expect(page.locator("main")).to_contain_text(words)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.get_by_role("link", name="Check a job").press("Enter")
        page.get_by_label("Tasks", exact=True).fill("9999")
        page.keyboard.press("Enter")
        expect(page.locator("#result")).to_contain_text("can never run")


def test_the_demo(somebus, tmp_path):
    log = example_log(90)  # too few to train on, which keeps the test quick
    log.jobs["name"] = NAME
    (tmp_path / "a.log").write_bytes(log_bytes(log, "a.log"))
    with Service(tmp_path, "--demo", "a.log", "--interval", 1, "--rate", 30) as service:
        service.ready()
        check_the_clients(service, somebus)
        check_the_page(service)
        check_the_limits(service)
        again = ("jobs", "serve", "--state", service.state, "--port", free_port())
        assert somebus(*again, "--demo", "a.log").refused("another server")
    assert "Traceback" not in service.log.read_text()
    (tmp_path / "b.log").write_text("Dear diary")
    assert somebus(*again, "--demo", "b.log").refused("another demo")


def test_bad_options_and_no_service(somebus, tmp_path, monkeypatch):
    (tmp_path / "b.log").write_text("Dear diary")
    serve = ("jobs", "serve", "--state", "state", "--port", free_port())
    assert somebus(*serve, "--demo", "b.log").refused("not a log")
    assert somebus(*serve, "--interval", 0).refused("--interval")
    assert somebus(*serve, "--speed", 9).refused("--demo")
    monkeypatch.delenv("SOMEBUS_SERVER", raising=False)
    monkeypatch.setenv("SOMEBUS_SITE_FILE", "site.toml")
    assert somebus("jobs", "status").refused("SOMEBUS_SERVER")
    port = free_port()
    (tmp_path / "site.toml").write_text(f'server = "127.0.0.1:{port}"')
    refused = somebus("jobs", "status")
    assert refused.status == 1 and f"cannot ask http://127.0.0.1:{port}" in refused.err
