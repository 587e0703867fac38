"""A minimal Lightning module that logs a given curve, and a trainer that prints and writes nothing."""

import math

import lightning.pytorch as pl
import torch
from support.loops import InjectedError
from torch.utils.data import DataLoader

QUIET_TRAINER_OPTIONS = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


class CurveHooks:
    """The hooks, for the `LightningModule` of either package. `weight` equals the number of optimizer steps."""

    def __init__(self, curve=(), crash_epoch=None):
        super().__init__()
        self.curve = curve
        self.crash_epoch = crash_epoch
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def get_value(self):
        return float(self.curve[self.current_epoch])

    def training_step(self, batch, batch_idx):
        if self.current_epoch + 1 == self.crash_epoch:
            raise InjectedError
        return -self.weight

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_accuracy", self.get_value(), batch_size=1)
        self.log("val_loss", 1 - self.get_value(), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


class CurveModule(CurveHooks, pl.LightningModule):
    pass


class StreamingDataset(torch.utils.data.IterableDataset):
    def __init__(self, length=math.inf):
        self.length = length

    def __iter__(self):
        item_count = 0
        while item_count < self.length:
            yield 0.0
            item_count += 1


def create_loader(batch_count=1):
    return DataLoader([0.0] * batch_count)


def fit_module(module, *callbacks, package=pl, train_loader=None, val_loader=None, ckpt_path=None, **options):
    trainer = package.Trainer(callbacks=list(callbacks), **QUIET_TRAINER_OPTIONS | options)
    trainer.fit(
        module,
        create_loader() if train_loader is None else train_loader,
        create_loader() if val_loader is None else val_loader,
        ckpt_path=ckpt_path,
    )
    return trainer
