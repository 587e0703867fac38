"""Run by the Lightning tests: two ranks on loopback with one accuracy below the threshold and one above."""

import json
import os
import sys
from pathlib import Path

from support.lightning_modules import CurveModule, create_loader, fit_module
from torch.multiprocessing import ProcessRaisedException

from cutoff import ACT
from cutoff_adapters.lightning import CutoffCallback


class RankDependentModule(CurveModule):
    def get_value(self):
        return [0.30, 0.35][self.global_rank]

    def on_train_end(self):
        outcome = {"epochs": self.current_epoch, "reason": self.trainer.callbacks[0].decision.reason}
        Path(f"rank{self.global_rank}.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    # Forking uses the launcher of `ddp_spawn` without importing everything twice more.
    options = {
        "train_loader": create_loader(2),
        "val_loader": create_loader(2),
        "max_epochs": 5,
        "devices": 2,
        "strategy": "ddp_fork",
    }
    trainer = fit_module(
        RankDependentModule(), CutoffCallback(rule=ACT(10), sweep="runs", restore_best_weights=True), **options
    )
    print(f"cutoff_epoch in the parent process: {trainer.callback_metrics['cutoff_epoch']:g}")
    try:
        fit_module(RankDependentModule(), CutoffCallback("value_loss"), **options)
    except ProcessRaisedException as error:
        print(error)
