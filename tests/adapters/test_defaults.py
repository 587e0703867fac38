"""With each framework's defaults, the stop epoch follows from the full curve, and the best model is returned."""

import pytest
from support.real_fits import EPOCHS, FRAMEWORKS, PATIENCE

from cutoff import Plateau, Sweep

CASES = [
    pytest.param(framework, scenario, id=f"{type(framework).__name__}, {scenario}")
    for framework in FRAMEWORKS
    for scenario in framework.scenarios
]


@pytest.mark.parametrize(("framework", "scenario"), CASES)
def test_stop_and_returned_model(framework, scenario, tmp_path):
    full_losses, _ = framework.train_model(tmp_path / "full", None, scenario)
    best_epoch = min(full_losses, key=full_losses.get)
    assert 1 < best_epoch < EPOCHS - 4

    sweep = Sweep(tmp_path / "runs", mode="min")
    losses, returned_loss = framework.train_model(
        tmp_path / "cut", {"sweep": sweep.folder, "rule": Plateau(4)}, scenario
    )
    [run] = sweep.runs
    assert (max(losses), run.state) == (
        (best_epoch + PATIENCE, "finished") if scenario == "early stopping" else (best_epoch + 4, "cut")
    )
    assert run.curve.epochs.tolist() == list(losses)
    assert returned_loss == pytest.approx(full_losses[best_epoch], rel=1e-4)
    assert run.best_value == pytest.approx(full_losses[best_epoch], rel=1e-4)


@pytest.mark.parametrize("framework", FRAMEWORKS, ids=lambda framework: type(framework).__name__)
def test_returned_model_is_no_worse_than_with_built_in_early_stopping(framework, tmp_path):
    _, built_in_loss = framework.train_model(tmp_path / "built_in", None, "early stopping")
    _, cutoff_loss = framework.train_model(tmp_path / "cutoff", {"sweep": tmp_path / "runs"}, "defaults")
    assert cutoff_loss <= built_in_loss * (1 + 1e-6)
