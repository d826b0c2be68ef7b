"""Photograph a report and the service's page for the README, as `make picture` does.

Usage: readme_pictures.py [report | service]...
It needs Chromium. Both pictures show only simulated data.
"""

import sys
import tempfile
from pathlib import Path

from measure import run_parts, somebus
from playwright.sync_api import expect

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.browser import open_browser
from helpers.servers import wait_until
from helpers.service import Service

PICTURES = Path(__file__).parents[1] / "docs/pictures"
SCREEN = {"viewport": {"width": 1040, "height": 830}, "device_scale_factor": 1.5}
CURVES = "curves --topology mesh,torus,crossbar --nodes 64"
SCRIPT = """\
#!/bin/bash
#SBATCH --job-name=lattice
#SBATCH --ntasks=4
#SBATCH --time=2:00:00

srun ./lattice
"""
USER = "user03"  # who has run `lattice` before, in the example log


def report():
    """The first screen of a comparison of three networks."""
    with tempfile.TemporaryDirectory() as folder, open_browser() as browser:
        somebus(*CURVES.split(), "--out", folder)
        page = browser.new_page(**SCREEN)
        page.goto(Path(folder, "report.html").as_uri())
        page.screenshot(path=PICTURES / "report.png")


def _has_learned(demo):
    notices = demo.get("cluster")["service"]["notices"]
    return all(notice.startswith("This is a demo") for notice in notices)


def service():
    """The demo's answer to a script whose time limit is too short."""
    with tempfile.TemporaryDirectory() as folder, open_browser() as browser:
        log = Path(folder, "example.log")
        somebus("jobs", "example", "--out", log)
        with Service(Path(folder), "--demo", log, "--interval", 2) as demo:
            demo.ready()
            wait_until(lambda: _has_learned(demo), seconds=600, pause=1)
            page = browser.new_page(**SCREEN)
            page.goto(f"{demo.url}/#check&user={USER}")
            page.locator("[name=script]").fill(SCRIPT)
            page.get_by_role("button", name="Check", exact=True).click()
            expect(page.locator(".verdict")).to_be_visible()
            page.evaluate("scrollTo(0, 0)")
            page.screenshot(path=PICTURES / "service.png")


if __name__ == "__main__":
    run_parts(report, service)
