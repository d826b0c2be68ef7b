"""Saving and loading models for jobs."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from somebus_sim import InputError
from somebus_sim.jobs import example_log, load_job_model, predict_jobs, train_job_model
from somebus_sim.models import Tuning
from somebus_sim.models.saving.files import model_bytes, read_model

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


@pytest.fixture(scope="module")
def log():
    return example_log(1500)


@pytest.fixture(scope="module")
def model(log):
    return train_job_model(log)


@pytest.mark.parametrize("name", ["auto", "feedforward", "elman", "last2"])
def test_a_reloaded_model_predicts_the_same_and_holds_no_names(log, name, tmp_path):
    path = tmp_path / "model"
    settings = {"kind": "jobs", "loss": "log-absolute", "optimizer": "adam"}
    brief = Tuning(name, {"jobs": {"max_epochs": 2}}, pd.DataFrame(), settings)
    trained = train_job_model(log, out=path, tuned=brief, workers=1)
    pd.testing.assert_frame_equal(predict_jobs(trained, log), predict_jobs(path, log))
    assert b"user01" not in path.read_bytes()
    assert b"climate" not in path.read_bytes()


def test_damaged_newer_and_foreign_files_get_a_message(tmp_path):
    path = tmp_path / "model"
    whole = model_bytes("jobs", {"a": np.arange(9.0)})
    path.write_bytes(whole)
    assert read_model(path, "jobs", lambda content: content["a"].sum()) == 36
    newer = safetensors.numpy.save({}, {"somebus": json.dumps({"format_version": 99})})
    cases = {
        whole[:-1] + b"x": "checksum",
        whole[:-5]: "damaged",
        b"": "not a somebus model",
        newer: "upgrade",
        model_bytes("table", {}): "somebus predict",
    }
    for content, words in cases.items():
        path.write_bytes(content)
        with pytest.raises(InputError, match=words):
            load_job_model(path)


def test_a_file_with_unsound_trees_is_refused(model, tmp_path):
    model.save(tmp_path / "model")
    content = read_model(tmp_path / "model", "jobs", dict)
    content["predictor"]["forests"][0]["child"][0] = 10**9
    (tmp_path / "model").write_bytes(model_bytes("jobs", content))
    with pytest.raises(InputError, match="damaged"):
        load_job_model(tmp_path / "model")
