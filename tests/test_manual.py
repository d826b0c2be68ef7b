"""The manual's examples run, and its links lead somewhere."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest
from markdown.extensions.toc import slugify

from helpers.real_data import ROOT
from somebus_sim import MODES, PATTERNS, ROUTINGS, TOPOLOGIES
from somebus_sim.experiments import SIMULATORS
from somebus_sim.jobs import BACKFILLS, FORMATS
from somebus_sim.models import MODELS

PAGES = [ROOT / "README.md", ROOT / "checkpoints/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Options that the tests add to a command to keep it quick. Everything else runs as it is printed.
SMALLER = {"jobs example": "--jobs 1000"}
# Lines that set up the reader's environment, which the tests already have.
SETUP = ("make ", "source .venv/bin/activate")


@pytest.fixture
def follow(somebus, capsys, monkeypatch):
    """Run the blocks of a page in order, in an empty folder, and return what each step printed."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # each worker would load the libraries again

    def command(line):
        program, *arguments = shlex.split(line, comments=True)
        assert program == "somebus", f"the test cannot run {line!r}"
        smaller = SMALLER.get(" ".join(arguments[:2]), "")
        outcome = somebus(*arguments, *smaller.split())
        assert outcome.status == 0, f"{line}\n{outcome.err}"
        return outcome.out

    def script(code):
        Path("example.py").write_text(code, "utf-8")
        runpy.run_path("example.py", run_name="__main__")
        return capsys.readouterr().out

    def run(page):
        printed = []
        for language, code in BLOCK.findall((ROOT / page).read_text("utf-8")):
            assert language in ("sh", "python", "text")
            if language == "python":
                printed.append(script(code))
            elif language == "sh":
                lines = code.replace("\\\n", "").splitlines()
                printed += [command(line) for line in lines if not line.startswith(SETUP)]
            else:  # sample output, whose numbers may differ with the size and the processor
                for excerpt in code.split("\n...\n"):
                    assert labels(excerpt) in labels(printed[-1])
        return printed

    return run


@pytest.fixture
def registries_restored():
    tables = (TOPOLOGIES, ROUTINGS, PATTERNS, MODES, MODELS, BACKFILLS, SIMULATORS)
    copies, formats = [dict(table) for table in tables], list(FORMATS)
    yield
    for table, copy in zip(tables, copies, strict=True):
        table.clear()
        table.update(copy)
    FORMATS[:] = formats


def labels(output):
    """The words of an output, without its spacing, its numbers and the units that suit those."""
    words = [word for word in output.split() if word[0].isalpha()]
    return " ".join(word for word in words if word not in ("s", "min", "h"))


def number_after(label, output):
    return float(re.search(rf"{label}\s+([\d.]+)", output)[1])


def first_row(output):
    return output.splitlines()[1].split()


def test_the_readme(follow):
    predicted, torus, latency = follow("README.md")
    assert number_after("Throughput:", torus) == pytest.approx(0.3, rel=0.01)
    assert 0 < number_after("processor_utilization", predicted) < 1
    assert float(latency) > 0


def test_the_interconnect_tutorial(follow):
    even, hot, predicted, _, best = follow("docs/tutorials/interconnect.md")
    assert number_after("Processor utilization", even) == pytest.approx(0.84, abs=0.01)
    assert number_after("Processor utilization", hot) == pytest.approx(0.36, abs=0.01)
    assert number_after("processor_utilization", predicted) == pytest.approx(0.357, abs=0.005)
    assert "Bottleneck: processor" in hot
    assert Path("hot/report.html").is_file() and Path("exploration/report.html").is_file()
    topology, threads, *_, confirmed = first_row(best)
    assert (topology, threads, confirmed) == ("1d", "2", "True")


def test_the_tutorial_on_a_real_machine(follow):
    _, _, calibrated, _, _, validated = follow("docs/tutorials/real-machine.md")
    assert number_after("port_bandwidth", calibrated) == pytest.approx(400, rel=0.1)
    assert "link_bandwidth" in calibrated.partition("do not determine")[2]
    best = pd.read_csv("times.csv").query("best")
    assert best["algorithm"].tolist() == ["pipelined-tree"] * 2
    assert number_after("median error is", validated) < 20
    assert Path("validation/report.html").is_file()


def test_the_workloads_page(follow):
    *_, bound, _, trace = follow("docs/interconnect/workloads.md")
    assert float(bound) == pytest.approx(1 / 16 / 0.9)
    assert number_after("Completion time:", trace) == 4 + 3 + 256 + 3


def test_the_page_on_routers(follow):
    real, ideal, loads = follow("docs/interconnect/routers.md")
    latency = "Network latency, cycles"
    assert number_after(latency, real) > number_after(latency, ideal)
    assert [float(load) for load in loads.split()] == pytest.approx([0.6, 1], abs=0.05)


def test_the_page_for_booksim_users(follow):
    _, simulated, *_, latency = follow("docs/interconnect/booksim.md")
    assert number_after("Throughput:", simulated) == pytest.approx(0.2, rel=0.02)
    assert len(pd.read_csv("runs.csv")) == 4
    assert float(latency) == pytest.approx(number_after("Network latency, cycles", simulated), 0.1)


def test_the_page_on_collectives(follow):
    compared, _ = follow("docs/interconnect/collectives.md")
    assert compared.count("*") == 3 * 2
    idle, loaded = pd.read_csv("times.csv")["completion_time"]
    assert idle < loaded


def test_the_page_on_machines(follow):
    *_, trace, search = follow("docs/interconnect/machines.md")
    assert "Completion time: 80,003,000 ns" in trace
    assert "6 runs, of which 0 failed" in search


def test_the_page_on_shared_memory(follow):
    _, compared, *_, best = follow("docs/interconnect/shared-memory.md")
    bus, mesh = (line.split() for line in compared.splitlines())
    assert float(mesh[2]) == pytest.approx(8 * float(bus[2]), rel=0.05)
    assert "miss_time_simulated" in best


def test_the_page_on_the_limits_of_the_bus(follow):
    follow("docs/interconnect/bus-limits.md")
    limits = pd.read_csv("limits.csv")
    assert limits["receive_limit"].tolist() == ["1", "4", "unbounded"]
    assert limits["saturation_load"].tolist() == pytest.approx([1 / 15, 4 / 15, 1])


def test_the_pages_of_the_optimizer_and_the_networks(follow):
    assert follow("docs/models/networks.md") == ["", ""]
    assert Path("saved/last.ckpt").is_file()
    blocks = BLOCK.findall((ROOT / "docs/models/optimizer.md").read_text("utf-8"))
    exec("".join(code for _, code in blocks), names := {})
    assert names["theta"].tolist() == pytest.approx([3, 1.5], rel=0.05)


def test_the_page_on_intervals(follow):
    [printed] = follow("docs/models/intervals.md")
    _, _, hops, latency, *_, extrapolated = printed.splitlines()[-1].split()
    assert float(latency) == pytest.approx(4 + 3 * int(hops) + 2 / 0.75, rel=0.01)
    assert extrapolated == "True"


def test_the_page_on_priors(follow):
    [printed] = follow("docs/models/priors.md")
    assert float(first_row(printed)[3]) == pytest.approx(1.2 * 16 / (1 - 0.9))


def test_the_page_on_searching_with_a_prior(follow):
    (load,) = follow("docs/models/search-priors.md")
    assert float(load) == pytest.approx(1 - 12 / 60, abs=0.011)


def test_the_notebook(tmp_path, monkeypatch):
    """Run its cells as Jupyter does: the value of a cell's last line is shown."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    notebook = json.loads((ROOT / "docs/tutorials/surrogate.ipynb").read_text("utf-8"))
    names = {}
    shown = []
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"][:-1]), names)
            shown.append(eval(cell["source"][-1], names)._repr_html_())
    assert all("<table" in html for html in shown)
    assert ['class="panel"' in html for html in shown] == [False, True, True, False, False]
    assert "It corrects the theory" in shown[2]
    assert Path("bus.model").is_file()


def test_the_page_on_python(follow):
    shapes, error = follow("docs/models/python.md")
    assert shapes.split() == ["(2,", "2)", "(2,", "2)"]
    assert float(error) < 1e-3


def test_the_table_tutorial(follow):
    *_, predicted, best, _ = follow("docs/tutorials/own-simulator.md")
    assert len(pd.read_csv("caches.csv")) == 48
    errors = pd.read_csv("comparison/metrics.csv").set_index(["target", "model"])["rmse"]
    assert errors["delay", "auto"] < 0.2 * errors["delay", "mlr"]
    assert Path("comparison/report.html").is_file() and Path("caches.model").is_file()
    assert number_after("delay", predicted) == pytest.approx(8.73, rel=0.03)
    assert first_row(best)[:3] == ["128", "1", "lru"]
    assert pd.read_csv("next.csv")["size_kb"].between(129, 255).tolist() == [True] * 3


def test_the_page_on_the_scheduler_model(follow):
    (printed,) = follow("docs/jobs/scheduler.md")
    assert "request/slurm" in printed


def test_the_jobs_tutorial(follow):
    *_, predicted, advice = follow("docs/tutorials/jobs.md")
    scores = pd.read_csv("job-results/metrics.csv").set_index(["target", "model"])["accuracy"]
    assert scores["run", "auto"] > max(scores["run", "request"], scores["run", "last2"])
    assert Path("job-results/report.html").is_file() and Path("jobs.model").is_file()
    assert "user01" in predicted and "Advised" in advice


@pytest.mark.usefixtures("registries_restored")
def test_the_architecture_page(follow):
    _, _, design, _, job, *extensions = follow("docs/architecture.md")
    assert first_row(design)[0] == "8"  # the most threads
    assert "user01" in job
    ring, routing, pattern, mode, model, log, replay, best, _ = extensions
    assert float(ring.split()[1]) == pytest.approx(0.5)
    assert float(routing) > 0
    assert float(pattern) > 0
    simulated, by_theory = map(float, mode.split())
    assert simulated == pytest.approx(by_theory, rel=0.1)
    assert Path("poisson.model").is_file() and "4.48" in model  # exp(3 × 0.5)
    assert first_row(log) == ["0", "a", "5.0", "600.0", "8.0"]
    assert "request/widest" in replay
    assert first_row(best)[-1] == "True"
    assert "very long to settle" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_make_targets_exist(page):
    text = page.read_text("utf-8")
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    code = [*re.findall(r"`(make [^`]+)`", text), *(code for _, code in BLOCK.findall(text))]
    assert set(re.findall(r"^make (\w+)", "\n".join(code), re.MULTILINE)) <= set(targets)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", text)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.is_file(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", BLOCK.sub("", target.read_text("utf-8")), re.M)
            assert anchor in [slugify(heading, "-") for heading in headings], link


def test_the_architecture_page_names_real_files():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    paths = re.findall(r"`((?:somebus_sim|models|experiments|jobs)/[\w/.]*)`", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
