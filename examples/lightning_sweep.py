"""A sweep over learning rates in Lightning. Lightning saves each run's best model under `lightning_logs/`."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import cutoff
from cutoff_adapters.lightning import CutoffCallback


class Classifier(lightning.LightningModule):
    def __init__(self, learning_rate):
        super().__init__()
        self.save_hyperparameters()
        self.layers = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_acc", (self.layers(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.learning_rate)


X, y = map(torch.tensor, load_digits(return_X_y=True))
X = X.float() / 16
train_loader = DataLoader(TensorDataset(X[:1400], y[:1400]), 512)
val_loader = DataLoader(TensorDataset(X[1400:], y[1400:]), 512)
sweep = cutoff.Sweep(monitor="val_acc")  # Pass a directory to share it between processes.

for learning_rate in 0.03, 0.01, 0.1, 0.00001, 3.0:
    torch.manual_seed(0)
    callbacks = [CutoffCallback(sweep=sweep), ModelCheckpoint(monitor="val_acc", mode="max")]
    trainer = lightning.Trainer(max_epochs=15, devices=1, callbacks=callbacks, enable_progress_bar=False)
    trainer.fit(Classifier(learning_rate), train_loader, val_loader)

best_model = Classifier.load_from_checkpoint(sweep.best.checkpoint)
print(f"Best: {sweep.best.name} with {sweep.best.best_value:.3f}. Epochs saved: {sweep.epochs_saved:g}.")
