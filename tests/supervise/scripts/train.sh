#!/bin/sh
# Usage: train.sh --floor N [--seed N]. The loss converges to N / 100, and is also written to a file.
epoch=1
while [ $epoch -le 20 ]; do
    echo "epoch $epoch val_loss=$(($2 * 100 + 4000 / epoch + ${4:-0}))e-4" | tee -a "trained-$2-${4:-0}"
    sleep 0.02
    epoch=$((epoch + 1))
done
