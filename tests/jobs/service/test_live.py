"""The service on a real Slurm that hides each user's jobs from the others."""

import json
import shutil
import sqlite3
import time
from contextlib import ExitStack

from playwright.sync_api import expect

from helpers.browser import open_browser, phone
from helpers.headers import real_fate
from helpers.proxy import PASSWORD, running_proxy
from helpers.servers import wait_until
from helpers.service import Service, as_user
from helpers.slurm import PATH, running_cluster
from somebus_sim.jobs import check_script
from somebus_sim.jobs.service import munge

ANN, BOB, CEM = "nobody", "daemon", "games"  # every Debian has them
SECRETS = ("secretname", "secretlab", "secretlicence")
# What Slurm really does with these jobs is the reference, for their size and whether they run.
HEADERS = (
    "-t 5",
    "-n 12 -t1:30",
    "-N2 --ntasks-per-node=3 -c2 --mem=1G",
    "-n4 --mem-per-cpu=3000",
    "-p gpu -G1 --mem=100 -t 1-2",
    "-p gpu --exclusive",
    "-p players",
    "-p admins",
    "-A secretlab",
    "-a 0-5000",
    "-c 9",
    "-C fast",
    "-L solver",
    "-q small -c3",  # which Slurm's own test takes
)


def eventually(holds):
    wait_until(holds, seconds=180, pause=0.2)


def check_scripts(slurm, service, monkeypatch):
    script = slurm.folder / "job.sh"
    witness = slurm.folder / "has-run"
    for name, value in service.environment.items():
        monkeypatch.setenv(name, value)
    for header in HEADERS:
        script.write_text(f"#!/bin/sh\n#SBATCH {header}\ntouch {witness}\n")
        ours = check_script(script, user=CEM)  # root asks Slurm as that user
        names = ("processors", "memory", "gpus", "nodes")
        size = tuple(ours["request"][name] for name in names) if ours["can_run"] else ()
        real = real_fate(slurm, CEM, header)
        assert (ours["can_run"], size) == (real.runs, real.size[:4]), (header, ours["why"], real)
    assert "can never run: the QOS small" in service.client(CEM, "check", script).out

    script.write_text(f"#!/bin/sh\n#SBATCH -c2\n#SBATCH hetjob\n#SBATCH -c3\ntouch {witness}\n")
    both = check_script(script, user=CEM)
    assert both["can_run"] and both["request"]["processors"] == 5
    assert service.get("check", {"options": {}}, CEM)["can_run"] is None  # Slurm was not asked
    assert slurm("squeue", "-h") == "" and not witness.exists()


def check_a_licence_in_use(slurm):
    """If there is any reservation, Slurm's test refuses a job that must wait for a licence."""
    period = ("StartTime=now+9days", "Duration=1")
    slurm("scontrol", "create", "reservation=later", *period, "Nodes=b", "Users=root")
    holder = slurm.submit("sleep 600", "-t10", "-Lviewer", user=as_user(BOB))
    eventually(lambda: slurm("squeue", "-htR"))
    script = slurm.folder / "job.sh"
    script.write_text("#!/bin/sh\n#SBATCH -L viewer -t 5\n")
    found = check_script(script, user=CEM)
    assert found["can_run"] and found["start"], found["why"]
    slurm("scancel", holder)
    slurm("scontrol", "delete", "reservation=later")
    eventually(lambda: not slurm("squeue", "-h"))


def check_rare_states(slurm, service):
    special = slurm.submit("sleep 600", "-t10", user=as_user(CEM))
    array = slurm.submit("true", "--hold", "-a1-3", user=as_user(CEM))
    eventually(lambda: f"{array}_2" in service.jobs(CEM) and slurm.state(special) == "RUNNING")
    slurm("scontrol", "requeuehold", "State=SpecialExit", special)
    slurm("scancel", f"{array}_2")

    def told(job):
        return service.get(f"jobs/{job}", user=CEM)["jobs"][0]

    eventually(lambda: "SPECIAL_EXIT" in told(special)["why"])
    assert service.jobs(CEM)[special]["cause"] == "hold"
    eventually(lambda: told(f"{array}_2")["state"] == "cancelled")
    assert told(f"{array}_1")["state"] == "pending"
    slurm("scancel", special, array)
    eventually(lambda: not service.jobs(CEM))


def check_reasons(slurm, service):
    def submit(user, *options):
        return slurm.submit("sleep 600", "-t10", *options, user=as_user(user))

    slurm("sacctmgr", "-i", "modify", "user", BOB, "set", "MaxJobs=1")
    slurm("scontrol", "update", "PartitionName=all", "MaxTime=30")
    first = submit(ANN, "-c8", "-J", SECRETS[0], "-L", SECRETS[2])
    submit(BOB, "-c7")
    eventually(lambda: slurm("squeue", "-htR").count("\n") == 2)
    causes = {
        submit(CEM, "-c8"): ("resources", "next in `all`"),
        submit(CEM, "-c8", "-J", "a|b\n$(id) \"'"): ("priority", "1 job is ahead"),
        submit(BOB, "-pgpu"): ("limit", "limit of 1 running job frees at about"),
        submit(ANN, f"-dafterok:{first}"): ("dependency", f"job {first}, which should end"),
        submit(ANN, "--hold"): ("hold", "scontrol release"),
        submit(ANN, "-t31"): ("never", "longer than its partition"),
    }

    def is_right():
        jobs = service.jobs("root")
        return all(
            n in jobs and jobs[n]["cause"] == cause and words in jobs[n]["why"]
            for n, (cause, words) in causes.items()
        )

    eventually(is_right)
    assert "a|b $(id) \"'" in service.client(CEM, "status").out
    return first


def check_privacy(service, secret_job):
    paths = ["jobs", "cluster", "usage", "accuracy"]
    eventually(lambda: SECRETS[1] in json.dumps(service.get("usage", user="root")))
    for user in (BOB, CEM):
        seen = json.dumps([service.get(path, user=user) for path in paths])
        seen += service.send("/metrics")[1] + json.dumps(service.send("/healthz"))
        assert not any(word in seen for word in (*SECRETS, ANN))
        assert {job["user"] for job in service.jobs(user).values()} == {user}
    assert SECRETS[0] in json.dumps(service.get("usage", user=ANN))
    other, absent = (service.send(f"/api/v1/jobs/{n}", user=CEM) for n in (secret_job, 99999))
    assert service.send(f"/api/v1/jobs?user={ANN}", user=CEM)[0] == 403
    assert other == absent and other[0] == 404
    assert service.send("/api/v1/check", {"options": {}, "user": ANN}, user=CEM)[0] == 403
    assert service.state.stat().st_mode & 0o077 == 0


def check_logins(service):
    def status(**headers):
        return service.send(
            "/api/v1/jobs", headers={k.replace("_", "-"): v for k, v in headers.items()}
        )[0]

    brief = service.credential(ANN, "-s", "somebus", "--ttl", "1")
    once = service.credential(ANN)
    assert [status(Authorization=once) for _ in range(2)] == [200, 401]
    assert status() == status(Authorization="MUNGE x") == status(X_Somebus_Session="x") == 401
    assert status(Authorization=service.credential(ANN, "-n")) == 401  # made for something else
    socket = service.environment["MUNGE_SOCKET"]
    assert [munge.user_id(munge.credential(socket, reader), socket) for reader in (0, 1)] == [
        0,
        None,
    ]
    secret = (service.state / "proxy-secret").read_text().strip()
    assert status(X_Forwarded_User=ANN) == 401
    assert status(X_Forwarded_User=ANN, X_Somebus_Proxy_Secret=secret) == 200
    link = service.client(ANN, "status", "--link").out.strip()
    with open_browser() as browser:
        with phone(browser, service.url) as page:
            page.goto(link)
            expect(page.locator("main")).to_contain_text(SECRETS[0])
            assert "login" not in page.url
        with phone(browser, service.url) as page:
            page.goto(link)
            expect(page.locator("main")).to_contain_text("This link has been used")
            assert SECRETS[0] not in page.content()
    time.sleep(1)
    assert status(Authorization=brief) == 401


def check_outages(slurm, service, hangs):
    before = service.jobs(ANN)
    hangs.touch()
    service.ready("stale")
    assert (
        service.jobs(ANN).keys() == before.keys() and "stale" in service.client(ANN, "status").out
    )
    hangs.unlink()
    service.ready()
    service.kill()
    unseen = [slurm.submit("true", "--hold", *more, user=as_user(ANN)) for more in ([], ["-a1-2"])]
    slurm("scancel", *unseen)
    service.start()
    service.ready()
    plain, array = unseen
    expected = sorted([(plain,), (f"{array}_1",), (f"{array}_2",)])
    with sqlite3.connect(service.state / "service.sqlite") as sql:
        cancelled = "SELECT job_id FROM jobs WHERE state = 'cancelled' AND user = ? ORDER BY 1"
        eventually(lambda: sql.execute(cancelled, [ANN]).fetchall() == expected)
    assert service.jobs(ANN).keys() == before.keys()
    assert service.get(f"jobs/{unseen[0]}", user=ANN)["jobs"][0]["state"] == "cancelled"


def test_on_a_real_slurm_the_service_answers_each_user(tmp_path, monkeypatch):
    accounts = {ANN: SECRETS[1], BOB: "lab", CEM: "lab"}
    settings = {"AccountingStorageEnforce": "associations,limits", "EnforcePartLimits": "NO"}
    settings["Licenses"] = f"viewer:1,{SECRETS[2]}:1"
    with running_cluster(accounts=accounts, settings=settings) as slurm:
        for name, group in (("players", "games"), ("admins", "adm")):
            slurm("scontrol", "create", f"PartitionName={name}", "Nodes=a", f"AllowGroups={group}")
        slurm("sacctmgr", "-i", "add", "qos", "small", "MaxTRESPerUser=cpu=2")
        failed = slurm.submit("sleep 2; false", "-J", SECRETS[0], user=as_user(ANN))
        squeue = tmp_path / "squeue"
        squeue.write_text(
            f"#!/bin/sh\n[ -e {tmp_path}/hangs ] && exec sleep 99\nexec "
            f'{shutil.which("squeue", path=PATH)} "$@"\n'
        )
        squeue.chmod(0o755)
        options = "--interval", 1, "--timeout", 4, "--operators", "root", "--proxy", "127.0.0.1"
        with Service(
            tmp_path, *options, environment=slurm.environment | {"PATH": f"{tmp_path}:{PATH}"}
        ) as service:
            service.ready()
            eventually(lambda: slurm.state(failed) == "FAILED")
            check_scripts(slurm, service, monkeypatch)
            check_a_licence_in_use(slurm)
            check_rare_states(slurm, service)
            check_privacy(service, check_reasons(slurm, service))
            check_logins(service)
            check_outages(slurm, service, tmp_path / "hangs")
    assert "Traceback" not in service.log.read_text()


class Follower:
    """A user with a browser, who follows one job. Each API answer that they get is kept."""

    def __init__(self, user, name, page, slurm):
        self.user = user
        self.name = name
        self.page = page
        self.slurm = slurm
        self.job_id = None
        self.heard = []
        self.release = slurm.folder / f"release-{user}"
        self.script = (
            f"#!/bin/sh\n#SBATCH --job-name={name} -o /dev/null\n#SBATCH -c 8 --time=5:00\n"
            f"until [ -e {self.release} ]; do sleep 0.5; done\n"
        )
        page.route("**/api/**", self._listen)

    def _listen(self, route):
        reply = route.fetch()
        self.heard.append(reply.text())
        route.fulfill(response=reply)

    def check_and_submit(self):
        self.page.get_by_role("link", name="Check a job").tap()
        self.page.get_by_label("Paste a batch script").fill(self.script)
        self.page.get_by_role("button", name="Check").tap()
        self.sees("Starts", self.name, "8 processors", "5:00 is read as 5 minutes")
        path = self.slurm.folder / f"{self.user}.sh"
        path.write_text(self.script)
        self.job_id = self.slurm(*as_user(self.user), "sbatch", "--parsable", path).strip()

    def search(self, words):
        self.page.get_by_role("link", name="Jobs", exact=True).tap()
        self.page.get_by_label("Find by id or name").fill(words)

    def open_own_job(self):
        self.search(self.name.upper())
        self.sees("Found 1 job")
        self.page.get_by_role("link", name=self.job_id, exact=True).tap()

    def sees(self, *texts):
        for text in texts:
            expect(self.page.locator("main")).to_contain_text(text)

    def finds_nothing_of(self, other, url):
        for words in (other.name, other.job_id, other.user):
            self.search(words)
            self.sees(f"Found no job for “{words}”")
        self.page.goto(f"{url}#job={other.job_id}")
        self.sees("You have no job with this id")
        self.page.goto(f"{url}#jobs&user={other.user}")
        self.sees("Only an operator")
        for view, words in (("cluster", "processors in use"), ("usage", "across the whole")):
            self.page.goto(f"{url}#{view}")
            self.sees(words)


def test_two_users_follow_their_jobs_in_the_page_behind_a_proxy(tmp_path):
    with ExitStack() as stack:
        site = {"partitions": {"all": "a"}, "accounts": {ANN: "lab", BOB: "lab"}}
        slurm = stack.enter_context(running_cluster(**site))
        options = "--interval", 1, "--proxy", "127.0.0.1"
        service = stack.enter_context(Service(tmp_path, *options, environment=slurm.environment))
        service.ready()
        proxy = stack.enter_context(running_proxy(tmp_path, service, users=[BOB]))
        browser = stack.enter_context(open_browser())

        # Ann logs in with MUNGE, by a link. Bob logs in to the proxy, which names him.
        ann_page = stack.enter_context(phone(browser, proxy.plain_url))
        ann = Follower(ANN, "annealing", ann_page, slurm)
        ann.page.goto(service.client(ANN, "status", "--link", "--server", proxy.plain_url).out)
        login = {"username": BOB, "password": PASSWORD}
        bob_page = stack.enter_context(phone(browser, proxy.login_url, http_credentials=login))
        bob = Follower(BOB, "bootstrap", bob_page, slurm)
        bob.page.goto(proxy.login_url)

        # Each job needs the whole node, so Bob's waits for Ann's.
        ann.check_and_submit()
        ann.open_own_job()
        ann.sees("It should end")
        bob.check_and_submit()
        bob.open_own_job()
        bob.sees("It should start", "next in all")

        service.kill()
        for follower in (ann, bob):  # nginx now answers with 502
            expect(follower.page.get_by_role("alert")).to_contain_text("out of date")
        service.start()
        service.ready()
        for follower in (ann, bob):
            expect(follower.page.get_by_role("alert")).to_be_empty()

        ann.release.touch()
        ann.sees("It completed")
        bob.sees("It should end")
        bob.release.touch()
        bob.sees("It completed")
        for follower, other, url in ((ann, bob, proxy.plain_url), (bob, ann, proxy.login_url)):
            follower.open_own_job()
            follower.sees("It completed", "after waiting")
            follower.finds_nothing_of(other, url)
            follower.page.unroute_all(behavior="ignoreErrors")
            heard = "".join(follower.heard)
            assert follower.name in heard
            assert other.name not in heard and other.user not in heard
    assert "Traceback" not in service.log.read_text()
