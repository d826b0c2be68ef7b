"""The page in a real browser, at a phone's size. All tests share one server and one browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from helpers.browser import open_browser, phone
from helpers.store import HOUR, job
from helpers.web import OPERATOR, Web

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")

PHONE = {"width": 390, "height": 700}
MARKUP = "<img src=x onerror=alert(1)>`&amp;"
SCRIPT = """#!/bin/bash
# The password is hunter2.
#SBATCH --job-name=lattice
#SBATCH --ntasks=4 --time=2:00:00
export TOKEN=hunter2
#SBATCH --mem=1G
"""
VIEWS = ("jobs", "job=901", "check&time=90&asked=yes", "cluster", "usage", "accuracy")


def past(job_id, user, hours_ago, run, limit=2 * HOUR, processors=4, **columns):
    return job(job_id, user, processors, limit, start=-hours_ago * HOUR, run=run, **columns)


# It is Sunday 15 June 2025, 15:06:40. Bob fills the partition `long`, and Ann's job waits for his.
HISTORY = [
    *(past(n, "ann", 200 - n, 2 * HOUR, name="lattice", state="timeout") for n in range(100, 112)),
    *(past(n, "ann", 300 - n, 600, name=f"fit {n}") for n in range(200, 230)),
    past("300_1", "ann", 30, 60, name=MARKUP),
    past("300_2", "ann", 29, 60, name=MARKUP),
    past(400, "bob", 20, HOUR, processors=2, name="secret", state="failed"),
    past(401, "cem", 20, HOUR, processors=8, name="secret", state="failed"),
    past(402, "cem", 18, HOUR, processors=8, name="secret", state=""),
]
BOBS = job(900, "bob", 8, 12 * HOUR, start=-HOUR, name="secret")
ANNS = job(901, "ann", 8, 3 * HOUR, name="Big Run", reason="Resources")


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    server = Web(tmp_path_factory.mktemp("state"))
    server.poll([*HISTORY, BOBS, ANNS])
    server.summarize()
    server.start()
    yield server
    server.stop()


@pytest.fixture
def changing(web):
    """The server, for a test that changes it. Afterwards it is as it was."""
    yield web
    if not web.is_up:
        web.start()
    web.problems = {}
    web.store.delete("accuracy")
    web.poll([BOBS, ANNS])


@pytest.fixture(scope="module")
def tab(web):
    with open_browser() as browser, phone(browser, web.url) as page:
        page.goto(web.url)
        yield page


@pytest.fixture
def page(tab):
    """The one tab. Each test begins with a new login, which makes the page forget the last."""
    yield tab
    tab.unroute_all(behavior="ignoreErrors")
    tab.set_viewport_size(PHONE)
    tab.emulate_media(media="screen", color_scheme="light")
    if tab.evaluate("'skipped' in window"):
        tab.reload()


@pytest.fixture
def visit(page, web):
    def log_in_and_open(address="jobs", user="ann"):
        with page.expect_response("**/sessions"):
            page.goto(web.link(user))
        expect(page.locator("#account")).to_contain_text(user)
        page.goto(f"{web.url}#{address}")

    return log_in_and_open


def sees(page, *texts, within="main"):
    for text in texts:
        expect(page.locator(within)).to_contain_text(text)


def skip_time(page, seconds):
    script = """(seconds) => {
        const now = Date.now;
        Date.now = () => now() + 1000 * seconds;
        window.skipped = true;
    }"""
    page.evaluate(script, seconds)


def check(page, **fields):
    for name, value in fields.items():
        page.locator(f"[name={name}]").fill(value)
    page.get_by_role("button", name="Check", exact=True).tap()


def below(page, name):
    """Return the text that a screen reader gives as a field's description."""
    return page.locator("#" + page.locator(f"[name={name}]").get_attribute("aria-describedby"))


# Jobs


def test_any_job_is_found_by_id_or_name_in_any_case(page, visit):
    visit()
    sees(page, "1 is waiting", "Job 901 should start next")
    expect(page.locator(".lead .range")).to_contain_text(" to ")
    expect(page.locator(".jobs .track.cut")).to_have_count(1)  # its range outlasts the axis
    for words, ids in (
        ("  big RUN ", ["901"]),
        ("105", ["105"]),
        ("300", ["300_1", "300_2"]),
        ("secret", []),
        ("900", []),
    ):
        page.get_by_label("Find by id or name").fill(words)
        sees(page, f"for “{words.strip()}”.")
        expect(page.locator(".jobs a")).to_have_text(ids)

    page.get_by_label("Find by id or name").fill("105")
    page.get_by_role("link", name="105").tap()
    sees(page, "It was killed at its time limit Wed 11 Jun 18:06, after running 2 h.")


def test_the_operators_filter_minds_neither_case_nor_spaces(page, visit):
    visit(user=OPERATOR)
    page.get_by_label("User").fill(" BOB ")
    expect(page.locator(".jobs a")).to_have_text(["900", "400"])
    page.get_by_label("User").fill("Cem")
    expect(page.locator(".jobs .badge")).to_have_text(["ended", "failed"])


def test_users_text_stays_text(page, visit):
    visit(f"jobs&search={MARKUP[:28]}")
    expect(page.locator(".jobs bdi")).to_have_text([MARKUP, MARKUP])
    sees(page, f"for “{MARKUP[:28]}”")
    page.get_by_role("link", name="Check a job").tap()
    check(page, **{"job-name": MARKUP, "partition": MARKUP})
    sees(page, MARKUP, "can never run", within="#result")
    assert page.locator("img").count() == 0


def test_the_list_is_renewed_under_the_focus_and_a_selection(page, visit, changing):
    visit()
    name = page.locator(".jobs bdi").get_by_text("Big Run")
    page.get_by_label("Find by id or name").focus()
    changing.poll([BOBS, ANNS, job(902, "ann", 1, 600, start=30, partition="spare")], seconds=60)
    sees(page, "15:07 UTC", within="#age")
    assert "1 job is running" in page.locator("main").inner_text()
    expect(page.get_by_label("Find by id or name")).to_be_focused()

    name.select_text()
    finished = job(902, "ann", 1, 600, start=30, run=60, partition="spare")
    changing.poll([BOBS, ANNS, finished], seconds=120)
    sees(page, "15:08 UTC", within="#age")
    assert "No job is running" in page.locator("main").inner_text()
    assert page.evaluate("String(getSelection())") == "Big Run"
    changing.store.sql.execute("DELETE FROM jobs WHERE job_id = '902'")


def test_a_range_has_its_days_and_does_not_begin_in_the_past(page, visit, changing):
    stored = "SELECT body FROM answers WHERE job_id = '901'"
    body = json.loads(changing.store.sql.execute(stored).fetchone()[0]) | {
        "start_low": "2025-06-15T14:00:00+00:00",
        "start": "2025-06-15T23:30:00+00:00",
        "start_high": "2025-06-16T01:00:00+00:00",
        "finish_low": "2025-06-15T23:50:00+00:00",
        "finish": "2025-06-16T02:00:00+00:00",
        "finish_high": "2025-06-18T02:00:00+00:00",
    }
    update = "UPDATE answers SET body = ? WHERE job_id = '901'"
    changing.store.sql.execute(update, [json.dumps(body)])
    visit("job=901")
    sees(page, "today 23:30 (now to tomorrow 01:00)")
    sees(page, "tomorrow 02:00 (today 23:50 to Wed 18 Jun 02:00)")


# Checks


def test_a_pasted_script_is_checked_and_its_secrets_stay_in_the_tab(page, visit, web):
    visit("check")
    with page.expect_request("**/check") as sent:
        check(page, script=SCRIPT)
    sees(page, "lattice", "4 processors", "2:00:00 is read as 2 hours.", within="#result")
    sees(page, "line 6 of the script, because it comes after the first command", within=".verdict")
    assert "hunter2" not in sent.value.post_data
    assert "hunter2" not in page.url and "lattice" not in page.url
    expect(page.locator(".verdict .lead")).to_be_in_viewport()
    expect(page.locator("#result")).to_be_focused()

    address = page.url
    page.get_by_role("button", name="Log out").tap()
    sees(page, "status --link")
    assert "hunter2" not in page.evaluate("JSON.stringify(sessionStorage)")
    visit(address.partition("#")[2])
    expect(below(page, "script")).to_contain_text("Paste it again")
    expect(page.locator(".verdict")).to_have_count(0)


def test_an_answer_belongs_to_its_question(page, visit):
    visit("check")
    check(page, time="2:00")
    reading = "2:00 is read as 2 minutes. For 2 hours, write 2:00:00."
    sees(page, reading, within="#result")
    expect(below(page, "time")).to_have_text(reading)
    page.get_by_label("Time limit").press_sequentially("0")
    expect(page.locator(".verdict")).to_have_count(0)

    held = []
    page.route("**/check", lambda route: held.append(route), times=1)
    check(page, time="30")
    sees(page, "Checking…")
    check(page, time="45")
    sees(page, "45 is read as 45 minutes.", within="#result")
    with page.expect_response("**/check") as late:
        held[0].continue_()
    late.value.finished()
    skip_time(page, 180)
    sees(page, "This answer is 3 min old", "45 is read as 45 minutes.", within="#result")


def test_each_mistake_is_explained_beside_its_field(page, visit):
    visit("check")
    check(page, script="#SBATCH -n 4", time="2h", ntasks="-1", mem="1.5G", gpus="two", nodes="1")
    for name, words in (
        ("script", "first line must start with #!"),
        ("time", "This field takes a value such as 90 (minutes), 2:00:00"),
        ("ntasks", "This field takes a value such as 4"),
        ("mem", "with no fraction"),
        ("gpus", "Give a whole number"),
    ):
        expect(below(page, name)).to_contain_text(words)
    expect(page.locator("[aria-invalid=true]")).to_have_count(5)
    expect(page.get_by_label("Paste a batch script")).to_be_focused()
    expect(below(page, "script")).to_be_in_viewport()


def test_a_limit_that_would_kill_the_job_is_said_first_and_no_advice_is_hidden(page, visit):
    visit("check")
    check(page, **{"job-name": "lattice", "ntasks": "4", "time": "2:00:00"})
    warning = page.locator(".verdict.doubtful .lead")
    expect(warning).to_contain_text("killed")
    expect(warning).to_be_in_viewport()
    for heading in ("Advice on the time limit", "Advice on memory"):
        expect(page.locator(f"h2:text('{heading}') + p")).to_have_text(re.compile(r"\w+ .*\.$"))

    # The next user of this tab gets an answer of his own, and not the one that rests on Ann's jobs.
    visit(page.url.partition("#")[2], user="cem")
    sees(page, "2:00:00 is read as", within="#result")
    expect(page.locator(".verdict.doubtful")).to_have_count(0)


def test_an_operator_checks_for_a_user_whose_name_is_in_any_case(page, visit):
    visit("check&user=ANN&job-name=lattice&ntasks=4&time=2:00:00&asked=yes", user=OPERATOR)
    sees(page, "will probably kill it", "Killed", within=".verdict")
    sees(page, "--time=3:00:00  # 3 hours", within="#result")
    page.goto(page.url.partition("#")[0] + "#job=7")
    sees(page, "There is no job with this id.")


def test_a_job_that_can_never_run_gets_its_cause_and_no_empty_times(page, visit):
    visit("check&ntasks=300&asked=yes")
    sees(page, "can never run: it needs more", "long", within=".verdict")
    expect(page.locator(".verdict")).to_be_in_viewport()  # though it was not asked by the button
    text = page.locator("#result").inner_text()
    assert not re.search(r"Starts|Ends|request stands|–|none|null|undefined|NaN", text), text


# The address and the login


def test_back_and_reload_keep_the_form_and_the_scroll_position(page, visit):
    visit("check")
    check(page, script=SCRIPT, nodes="1")
    sees(page, "4 processors", within="#result")
    check(page, script=SCRIPT.replace("ntasks=4", "ntasks=2"))
    sees(page, "2 processors", within="#result")
    page.go_back()
    page.reload()
    sees(page, "4 processors", within="#result")
    expect(page.get_by_label("Paste a batch script")).to_have_value(SCRIPT)
    expect(page.get_by_label("Nodes")).to_have_value("1")

    page.get_by_role("link", name="Jobs").tap()
    page.get_by_label("Find by id or name").fill("fit")
    sees(page, "Found 30 jobs")
    link = page.get_by_role("link", name="210")
    link.scroll_into_view_if_needed()
    position = page.evaluate("scrollY")
    assert position > 1000
    link.tap()
    sees(page, "It completed")
    for step in (page.go_back, page.reload):
        step()
        expect(link).to_be_in_viewport()
        assert page.evaluate("scrollY") == position
        expect(page.get_by_label("Find by id or name")).to_have_value("fit")
    page.get_by_role("link", name="Check a job").tap()
    expect(page.get_by_label("Nodes")).to_have_value("1")


def test_a_page_says_that_the_server_is_gone_and_stays_logged_in(page, visit, changing):
    sent = set()
    page.on("request", lambda request: sent.add(request.headers.get("x-somebus-session")))
    visit()
    sees(page, "Big Run")
    changing.stop()
    sees(page, "does not answer", "no newer than Sun 15 Jun 2025, 15:06", within="#alarm")
    page.mouse.wheel(0, 2000)
    expect(page.locator("#alarm")).to_be_in_viewport()
    page.goto(f"{changing.url}#cluster")
    sees(page, "There is nothing to show yet.")
    overheard = sent - {None}

    changing.start()
    sees(page, "processors in use")
    expect(page.locator("#alarm")).to_be_empty()
    page.reload()
    sees(page, "processors in use")

    def status(session):
        headers = {"X-Somebus-Session": session}
        return page.request.get(f"{changing.url}api/v1/jobs", headers=headers).status

    session = page.evaluate("sessionStorage.session")
    assert {status(each) for each in overheard} == {401}
    assert status(session) == 200
    page.get_by_role("button", name="Log out").tap()
    sees(page, "status --link")
    assert status(session) == 401


@pytest.mark.parametrize("status", [502, 200, None], ids=["bad gateway", "a login form", "hanging"])
def test_a_proxy_without_an_answer_is_not_taken_for_news(page, visit, status):
    visit()
    sees(page, "Big Run")

    def proxy(route):
        if status is not None:
            route.fulfill(status=status, content_type="text/html", body="<h1>nginx</h1>")

    with page.expect_request("**/api/**"):
        page.route("**/api/**", proxy)
    if status is None:
        skip_time(page, 6)
    sees(page, "does not answer", "out of date", within="#alarm")
    expect(page.locator("main")).to_have_class("stale")


def test_a_worker_that_has_stopped_polling_is_not_taken_for_news(page, visit, changing):
    visit()
    changing.set_age(600)
    sees(page, "The cluster is slow to answer", "out of date", within="#alarm")
    sees(page, "10 min old", within="#age")


# The cluster, usage and accuracy


def test_every_view_fits_a_phone_and_paper_in_both_themes(page, visit, web):
    widest = """Math.max(...[...document.querySelectorAll("main *")]
        .map((element) => element.getBoundingClientRect().right))"""
    background = "getComputedStyle(document.body).backgroundColor"
    visit(user=OPERATOR)
    for view in VIEWS:
        page.set_viewport_size(PHONE)
        page.emulate_media(media="screen", color_scheme="dark")
        page.goto(f"{web.url}#{view}")
        expect(page.locator(".lead").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, view
        assert page.evaluate(background) == "rgb(20, 24, 30)"
        assert not re.search("undefined|NaN|null|Invalid", page.locator("main").inner_text()), view

        page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
        page.emulate_media(media="print")
        assert page.evaluate(widest) <= 700, view
        assert page.evaluate(background) == "rgb(255, 255, 255)"
        expect(page.locator("#age")).to_be_visible()


def test_each_partition_shows_how_full_it_is_by_touch_and_by_keyboard(page, visit):
    visit("job=901")
    sees(page, "long is full")
    page.get_by_role("link", name="Cluster").tap()
    sees(page, "long is full, and spare has room.")
    full = page.get_by_role("region", name="long")
    expect(full.locator(".meter")).to_contain_text("8 of 8 processors in use100%")
    expect(page.get_by_role("region", name="spare")).to_contain_text("0 of 2 processors in use")

    chart = full.get_by_role("slider")
    reading = full.locator("figcaption")
    expect(reading).to_have_text("Now: 8 processors in use, 1 job waiting.")
    chart.tap(position={"x": chart.bounding_box()["width"] - 3, "y": 5})
    expect(reading).to_contain_text("By tomorrow 15:06: 0 processors in use")
    chart.press("ArrowLeft")
    expect(reading).to_contain_text("By tomorrow 14:06")
    page.reload()
    expect(reading).to_contain_text("By tomorrow 14:06")


def test_an_operator_sees_who_wastes_most_and_sorts_them(page, visit):
    visit("usage", user=OPERATOR)
    users = page.locator("#table-waste td:first-child")
    # Ann lost 12 × 4 × 2 of her 116 hours, Cem 8 of 16, and Bob 2 of 2.
    expect(users).to_have_text(["ann", "cem", "bob"])
    sees(page, "held 134 processor-hours", "were wasted.", within="main .lead")
    sees(page, "The largest waste is ann's, at 96")
    heading = page.get_by_role("button", name="Share wasted")
    heading.press("Enter")
    expect(users).to_have_text(["bob", "ann", "cem"])
    page.keyboard.press("Enter")
    page.reload()
    expect(users).to_have_text(["cem", "ann", "bob"])


def test_a_user_hears_nothing_of_the_others(page, visit, web):
    visit("usage")
    expect(page.locator("#table-waste td:first-child")).to_have_text(["ann"])
    headers = {"X-Somebus-Session": page.evaluate("sessionStorage.session")}
    paths = ["usage", "cluster", "accuracy", "jobs/900", "jobs?user=BOB", "jobs?user=%20"]
    for state in ("queued", "running", "waiting", "ended", "all"):
        paths += [f"jobs?state={state}&search={words}" for words in ("", "secret", "400", "900")]
    for path in paths:
        heard = page.request.get(f"{web.url}api/v1/{path}", headers=headers).text()
        assert not re.search("bob|cem|secret", heard), path
        assert page.request.get(f"{web.url}api/v1/{path}").status == 401


def test_ranges_that_have_not_held_are_disowned_wherever_they_are_shown(page, visit, changing):
    visit("accuracy")
    sees(page, "No prediction has been scored yet", within=".verdict.doubtful")
    scores = {"jobs": 120, "ranges": 100, "coverage": 0.62, "mean_error": 900, "median_error": 60}
    scores["median_width"] = 9 * HOUR
    verdict = "Do not rely on the ranges."
    changing.store.put({"accuracy": {"trust": "no", "verdict": verdict, "start": scores}})
    sees(page, verdict, "typically 9 h wide", "more than 1 min from", within=".verdict.bad")
    expect(page.locator(".verdict")).to_be_in_viewport()
    sees(page, "62% of 100", "15 min", within="#table-starts")
    page.get_by_role("link", name="Jobs", exact=True).tap()
    sees(page, "Too few jobs have started within their ranges", within="#notices")
