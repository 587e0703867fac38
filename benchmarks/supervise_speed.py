"""The overhead of `cutoff run`: startup time, CPU time under heavy output, and memory.

    python benchmarks/supervise_speed.py

Each script runs alternately with and without supervision, with its output redirected to a file. The minimum is shown.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Computes between lines, so that unsupervised it prints about `rate` lines per second. It records its own times.
PRINTING_SCRIPT = """
import sys, time
rate, template, work_size = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
start_time, cpu = time.perf_counter(), time.process_time()
for step in range(rate):
    sum(range(work_size))
    print(template.format(step=step, loss=1 / (1 + step)))
    if step % (rate // 10) == 0:
        print(f"step {step + 1} val_loss: {1 / (1 + step)}")
sys.stdout.flush()
open("times", "w").write(f"{time.perf_counter() - start_time} {time.process_time() - cpu}")
"""
THROUGHPUT_SCRIPT = """
import os, sys
chunk = sys.argv[1].encode() * (2**20 // len(sys.argv[1]))
for _ in range(int(sys.argv[2])):
    os.write(1, chunk)
peak = [line for line in open(f"/proc/{os.getppid()}/status") if "VmHWM" in line][0].split()[1]
ticks = sum(map(int, open(f"/proc/{os.getppid()}/stat").read().split()[13:15]))
open("usage", "w").write(f"{int(peak) / 1024} {ticks / os.sysconf('SC_CLK_TCK')}")
"""
OPTIONS = ["--sweep", "runs", "--monitor", "val_loss", "--max-steps", "1e7", "--quiet"]
SUPERVISED = [sys.executable, "-m", "cutoff", "run", *OPTIONS, "--"]
OTHER_TEMPLATE = "step {step} loss: {loss:.4f} lr: 0.001"
METRIC_TEMPLATE = "step {step} val_loss: {loss:.6f}"


def time_command(command, output="output"):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    with open(output, "wb") as stream:
        start_time = time.time()
        subprocess.run(command, stdout=stream, stderr=subprocess.DEVNULL, check=True, env=environment)
    return start_time, time.time()


def measure_startup():
    times = []
    for _ in range(10):
        start_time, end_time = time_command([*SUPERVISED, "sh", "-c", "date +%s.%N; echo val_loss=1"])
        times.append((float(Path("output").read_text().split()[0]) - start_time, end_time - start_time))
    print("until the script starts {:.3f} s, whole command {:.3f} s".format(*map(min, zip(*times, strict=True))))


def time_script(prefix, flags, *arguments):
    time_command([*prefix, sys.executable, *flags, "-c", PRINTING_SCRIPT, *map(str, arguments)])
    return tuple(map(float, Path("times").read_text().split()))


def measure_print_overhead(rate, template, label):
    work_size = 20_000_000 // rate
    for _ in range(3):
        work_size = round(work_size / time_script([], [], rate, template, work_size)[1])
    variants = {"bare": ([], []), "bare with -u": ([], ["-u"]), "supervised": (SUPERVISED, [])}
    times = {variant: [] for variant in variants}
    for _ in range(5):
        for variant, (prefix, flags) in variants.items():
            times[variant].append(time_script(prefix, flags, rate, template, work_size))
    print(f"{rate:,} lines of {label}")
    for variant, pairs in times.items():
        print("    {:<14} wall {:.3f} s, script's CPU {:.3f} s".format(variant, *map(min, zip(*pairs, strict=True))))


def measure_throughput(label, text):
    for mebibytes in (100, 1024):
        time_command([*SUPERVISED, sys.executable, "-c", THROUGHPUT_SCRIPT, text, str(mebibytes)], os.devnull)
        peak, cpu = map(float, Path("usage").read_text().split())
        print(f"{mebibytes:>5} MiB of {label}: cutoff's CPU {cpu:.1f} s, peak {peak:.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        measure_startup()
        measure_print_overhead(10_000, OTHER_TEMPLATE, "other numbers")
        measure_print_overhead(100_000, OTHER_TEMPLATE, "other numbers")
        measure_print_overhead(100_000, METRIC_TEMPLATE, "the metric itself")
        measure_throughput("lines", "step 1 loss: 0.5 lr: 0.001\n")
        measure_throughput("one unterminated line", "x")
