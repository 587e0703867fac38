"""A sweep with the Hugging Face Trainer: a tiny BERT, built from a config, learns to repeat its first token."""

import numpy as np
import transformers

import cutoff
from cutoff_adapters.transformers import CutoffCallback

rows = [{"input_ids": tokens, "labels": tokens[0]} for tokens in np.random.default_rng(0).integers(4, size=(96, 4))]
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1, "num_hidden_layers": 1}
config = transformers.BertConfig(vocab_size=4, num_labels=4, pad_token_id=None, **sizes)
sweep = cutoff.Sweep(monitor="eval_loss")  # Pass a directory to share it between processes.
schedule = {"num_train_epochs": 10, "per_device_train_batch_size": 32, "eval_strategy": "epoch", "report_to": "none"}
checkpointing = {"save_strategy": "epoch", "save_total_limit": 1, "load_best_model_at_end": True}

for learning_rate in 0.02, 0.01, 0.03, 0.000001:
    transformers.set_seed(0)
    trainer = transformers.Trainer(
        transformers.BertForSequenceClassification(config),
        transformers.TrainingArguments(
            f"models/{learning_rate}", learning_rate=learning_rate, **schedule, **checkpointing
        ),
        train_dataset=rows[:64],
        eval_dataset=rows[64:],
        callbacks=[CutoffCallback(sweep=sweep)],
    )
    trainer.train()

best_model = transformers.BertForSequenceClassification.from_pretrained(sweep.best.checkpoint)
print(f"Best: {sweep.best.name} with {sweep.best.best_value:.3f}. Epochs saved: {sweep.epochs_saved:g}.")
