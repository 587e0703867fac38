"""`cutoff run`: supervise a training script as a child process, using the metric that it prints or logs."""
