"""Fits recorded from sklvq 0.1.2; the header of golden.json describes how."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets

from cutoff import lvq

CASES = json.loads(Path(__file__).with_name("golden.json").read_text())["cases"]
TOLERANCES = {"rtol": 0, "atol": 1e-9}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_fit_matches_sklvq(case):
    X, y = getattr(datasets, f"load_{case['dataset']}")(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    states = []
    params = case["params"] | {"solver_params": case["params"]["solver_params"] | {"callback": states.append}}

    model = getattr(lvq, case["model"])(**params).fit(X, y)

    assert [state["nit"] for state in states] == [epoch["nit"] for epoch in case["epochs"]]
    assert states[0]["step_size"] is None
    for state, epoch in zip(states[1:], case["epochs"][1:], strict=True):
        np.testing.assert_allclose(state["step_size"], epoch["step_size"], rtol=1e-15)
    costs = [epoch["fun"] for epoch in case["epochs"]]
    np.testing.assert_allclose([state["fun"] for state in states], costs, **TOLERANCES)
    np.testing.assert_allclose(states[0]["variables"], case["initial_variables"], **TOLERANCES)
    np.testing.assert_allclose(states[1]["variables"], case["variables_after_epoch_1"], **TOLERANCES)
    np.testing.assert_allclose(model.get_variables(), case["final_variables"], **TOLERANCES)
    assert model.prototypes_labels_.tolist() == case["prototypes_labels"]
    assert model.score(X, y) == states[-1]["accuracy"] == case["train_accuracy"]
