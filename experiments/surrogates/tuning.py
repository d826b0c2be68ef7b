"""Tune a model of a table."""

from typing import Any

from somebus_sim.experiments.evaluation.scales import (
    for_residuals,
    minimizes_relative_error,
    prepare_model,
)
from somebus_sim.experiments.surrogates.comparison import check_rows
from somebus_sim.experiments.surrogates.data.dataset import Dataset, Names, read_dataset
from somebus_sim.experiments.surrogates.prior_arguments import (
    ColumnMapping,
    PriorSource,
    estimate_columns,
    prior_files,
    stored_arguments,
)
from somebus_sim.experiments.surrogates.priors import ask_prior
from somebus_sim.models.correction import Estimate
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.hardware import check_hardware
from somebus_sim.models.registry import as_spec, model_name
from somebus_sim.models.tuning.campaign import Campaign
from somebus_sim.models.tuning.results import FILES, Tuning
from somebus_sim.models.tuning.search import CorrectedObjective, Objective
from somebus_sim.support.errors import check_integer, check_seed, recording_warnings, warn
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource


@recording_warnings()
def tune(
    table: TableSource,
    model: Any,
    *,
    inputs: Names = None,
    targets: Names = None,
    failed: str | None = None,
    prior: PriorSource = None,
    mapping: ColumnMapping = None,
    out: StrPath | None = None,
    search: str = "tpe",
    trials: int | None = None,
    timeout: float | None = None,
    storage: StrPath | None = None,
    folds: int = 5,
    encoding: str | None = None,
    seed: int = 0,
    device: str = "cpu",
    dtype: str = "float64",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """Search for the hyperparameters with the least cross-validated RMSE on each target.

    Each target has its own Optuna study. See `compare` for the arguments that are not listed here.

    Args:
        table: A table file or a data frame.
        model: A built-in model's name, or a `ModelSpec`.
        out: A folder for the report and the best settings, which `train` accepts as `tuned`.
        search: `tpe`, the tree-structured Parzen estimator with pruning of poor trials, or `grid`.
        trials: The number of trials for each target, including those already in the storage.
        timeout: The number of seconds after which no new trial starts.
        storage: An Optuna journal file or a database URL, which several runs can share. By default
            it is `study.log` in `out`.
    """
    seed = check_seed(seed)
    hardware = check_hardware(device, dtype, is_local=scheduler is None)
    folds = check_integer("folds", folds, 2, 1000)
    runner = Runner(workers, progress, scheduler)
    spec = as_spec(model).on(**hardware)
    name = model_name(model)
    campaign = Campaign(name, spec, search, trials, timeout, storage, out, seed)
    with claim(out, FILES, [table, *prior_files(prior)]):
        data = read_dataset(table, inputs, targets, encoding, failed, estimate_columns(prior))
        check_rows(name, spec, data)
        x = Encoding.learn(data.inputs).encode(data.inputs)
        asked = ask_prior(prior, mapping, data, seed, runner)
        if asked is not None and asked.is_default and _began_without_prior(campaign, data):
            warn('the stored study goes on without a prior; `prior="theory"` starts one with it')
            asked = None
        objectives = {}
        for target, values in data.targets.items():
            objectives[target] = Objective(spec, x, values.to_numpy(), seed, folds)
            if asked is not None and target in asked.succeeded:
                objectives[target] = _corrected(objectives[target], target, asked.succeeded[target])
        error = f"the RMSE over {folds} folds"
        settings: dict[str, Any] = {"kind": "table", **data.describe(), **hardware, "error": error}
        if data.units:
            settings["units"] = {name: unit.name for name, unit in data.units.items()}
        if failed:
            settings["failed"] = failed
        if asked is not None:
            settings |= stored_arguments(asked.prior.source, prior, mapping)
        return campaign.run(objectives, runner, settings)


def _began_without_prior(campaign: Campaign, data: Dataset) -> bool:
    """Say whether the storage holds a study of the table's targets, but none with a prior."""
    if any(campaign.has_study(target, is_corrected=True) for target in data.targets):
        return False
    return any(campaign.has_study(target, is_corrected=False) for target in data.targets)


def _corrected(plain: Objective, target: str, estimate: Estimate) -> CorrectedObjective:
    """Return the objective of correcting a prior, as `train` does by default."""
    prepared, scale = prepare_model(plain.spec, None, plain.y, target, is_named=False)
    is_relative = minimizes_relative_error(prepared, scale)
    return CorrectedObjective(plain, for_residuals(plain.spec), estimate, is_relative)
