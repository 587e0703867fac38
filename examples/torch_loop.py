"""A sweep over learning rates in a plain PyTorch loop. It saves each run's best weights."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import cutoff

EPOCHS = 30

X, y = load_digits(return_X_y=True)
X, X_val, y, y_val = map(torch.tensor, train_test_split((X / 16).astype("float32"), y, random_state=0))
sweep = cutoff.Sweep(monitor="val_accuracy", max_epochs=EPOCHS)

for learning_rate in 0.3, 1.0, 0.1, 0.003, 0.5, 30.0, 0.01, 0.03:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=learning_rate)
    with sweep.run(params={"lr": learning_rate}) as run:
        for epoch in range(1, EPOCHS + 1):
            for batch in torch.randperm(len(X)).split(128):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(X[batch]), y[batch]).backward()
                optimizer.step()
            decision = run.report(epoch, (model(X_val).argmax(1) == y_val).float().mean())
            if run.best_epoch == epoch:
                torch.save(model.state_dict(), f"weights-{learning_rate}.pt")
                run.checkpoint = f"weights-{learning_rate}.pt"
            if decision.stop:
                print(f"{run.name}: {decision}")
                break

model.load_state_dict(torch.load(sweep.best.checkpoint))
print(f"Best: {sweep.best.name} with {sweep.best.best_value:.3f}. Epochs saved: {sweep.epochs_saved:g}.")
