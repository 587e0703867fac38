"""Models that cutoff 0.1.0 pickled can be loaded, give the same outputs, and can be refitted."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris

FIXTURE_DIRECTORY = Path(__file__).with_name("stored_0_1_0")
EXPECTED_OUTPUTS = json.loads((FIXTURE_DIRECTORY / "answers.json").read_text())
X, Y = load_iris(return_X_y=True)


@pytest.fixture
def load_pickle(tmp_path, monkeypatch):
    shutil.copytree(FIXTURE_DIRECTORY / "sweep", tmp_path / "sweep")
    monkeypatch.chdir(tmp_path)
    return lambda name: pickle.loads((FIXTURE_DIRECTORY / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_a_stored_model_gives_the_same_outputs(load_pickle, name):
    model = pickle.loads(pickle.dumps(load_pickle(name)))
    outputs = dict(EXPECTED_OUTPUTS[name])

    assert model.get_variables().tolist() == outputs.pop("variables")
    assert model.score(X, Y) == outputs.pop("score")
    for method, expected in outputs.items():
        result = getattr(model, method)(X[::30])
        if method == "transform":  # An eigenvector's sign is arbitrary, and so are those of a zero eigenvalue.
            result, expected = np.abs(result[:, :2]), np.abs(expected)[:, :2]
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", ["glvq", "gmlvq", "lgmlvq", "glvq_callback", "unfitted"])
def test_a_stored_model_can_be_cloned_and_fitted_again(load_pickle, name):
    model = load_pickle(name)
    for estimator in clone(model), model:
        assert estimator.fit(X[::2], Y[::2], X[1::2], Y[1::2]).score(X, Y) > 0.88


@pytest.mark.parametrize("name", ["glvq_callback", "gmlvq_memory_sweep", "lgmlvq_folder_sweep"])
def test_a_stored_callback_keeps_its_decision(load_pickle, name):
    model = load_pickle(name)
    decision = model.solver_params["callback"].decision
    assert (decision.stop, decision.epoch, decision.value) == (False, 6, model.validation_scores_[-1])


@pytest.mark.parametrize("name", ["gmlvq_memory_sweep", "lgmlvq_folder_sweep"])
def test_a_stored_callback_keeps_its_sweep(load_pickle, name):
    model = load_pickle(name)
    best = model.solver_params["callback"].sweep.best
    assert (best.name, best.state, best.best_value) == ("first", "finished", model.validation_scores_.max())
