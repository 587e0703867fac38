"""A Hugging Face Trainer that evaluates twice an epoch, and once more after training."""

import torch
from transformers import HfArgumentParser, Trainer, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 2)

    def forward(self, x, labels):
        logits = self.linear(x)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
torch.manual_seed(0)
data = [{"x": x, "labels": int(x[0] > 0)} for x in torch.randn(64, 4)]
trainer = Trainer(Model(), arguments, train_dataset=data, eval_dataset=data[:16])
trainer.train()
trainer.log_metrics("eval", trainer.evaluate())
