"""`somebus reproduce` and `somebus validate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from somebus_sim import experiments
from somebus_sim.cli import designs, options, terminal
from somebus_sim.cli.options import Device, Dtype, Encoding, Scheduler, Seed, Workers


def reproduce(
    data: Annotated[
        Path | None,
        Option(help="The published runs, or a sweep.", show_default="simulate 640 designs"),
    ] = None,
    search: Annotated[str, Option(help="optuna, grid or published.")] = "optuna",
    trials: options.InnerTrials = None,
    tune_networks: options.TuneNetworks = False,
    quick: Annotated[bool, Option("--quick", help="A small run for a first look.")] = False,
    full: Annotated[bool, Option("--full", help="Take the data-size curve to 1,280.")] = False,
    out: options.Folder = Path("results"),
    encoding: Encoding = None,
    seed: Seed = 0,
    device: Device = "cpu",
    dtype: Dtype = "float64",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run the interconnect study and write its report."""
    from somebus_sim.experiments.interconnect.report import verdict

    with terminal.progress_bars() as progress:
        study = experiments.reproduce(
            data,
            out=out,
            search=search,
            trials=trials,
            tune_networks=tune_networks,
            quick=quick,
            full=full,
            encoding=encoding,
            seed=seed,
            device=device,
            dtype=dtype,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    terminal.say_rmse(study.metrics)
    terminal.say(f"{verdict(study)}\nReport: {out / 'report.html'}")


def validate(
    data: Annotated[Path, Argument(metavar="FILE", help="A table of measured runs.")],
    out: options.Folder,
    preset: Annotated[
        str | None,
        Option(help="architecture or opnet.", show_default="the table's own column, else opnet"),
    ] = None,
    traffic: Annotated[
        Path | None, Option(help="The matrix of runs whose pattern is matrix.")
    ] = None,
    cycles: designs.Cycles = None,
    warmup: designs.Warmup = None,
    replications: designs.Replications = None,
    engine: designs.Engine = "compiled",
    encoding: Encoding = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Simulate the designs of measured runs, and report how well the two agree."""
    with terminal.progress_bars() as progress:
        found = experiments.validate(
            data,
            out=out,
            preset=preset,
            traffic=traffic,
            cycles=cycles,
            warmup=warmup,
            replications=replications,
            engine=engine,
            encoding=encoding,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    rows = found.agreement[found.agreement["mode"] == "all"]
    r2 = rows.pivot(index="measure", columns="pattern", values="r2")[rows["pattern"].unique()]
    terminal.say_frame(r2.rename_axis(f"R², preset {found.settings['preset']}").reset_index())
    terminal.say(f"Report: {out / 'report.html'}")
