"""A PyTorch loop that prints nothing."""

import sys
import time

import torch
from torch.utils.tensorboard import SummaryWriter

torch.manual_seed(0)
x = torch.randn(64, 4)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=float(sys.argv[1]))
with SummaryWriter("logs") as writer:
    for epoch in range(300):
        optimizer.zero_grad()
        loss = (model(x) - x[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
        writer.add_scalar("Loss/val", loss, epoch)
        time.sleep(0.1)
