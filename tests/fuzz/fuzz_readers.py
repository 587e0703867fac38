"""Coverage-guided fuzzing of the output parser, the log readers and the sweep directory reader.

Needs `pip install atheris`.

    python tests/fuzz/fuzz_readers.py {output,table,json,events,sweep} -max_total_time=180

A reader may reject a file with its own error type. Any other exception is a crash, as is a numpy warning or a curve
that replay rejects. Regression cases for crashes belong in tests/logs/test_corrupt_input.py.
"""

import shutil
import struct
import sys
import tempfile
from pathlib import Path

import atheris
import numpy  # noqa: F401  Imported first, so that it is not instrumented.

sys.path.insert(0, str(Path(__file__).parents[1]))
with atheris.instrument_imports(include=["cutoff"]):
    from support import reader_invariants

DATA = Path(__file__).parents[1] / "logs" / "data"
TOKENS = (
    "epoch step run key value time timestamp id nan inf NA NaN Infinity null true 1e308 1e-320 -1 0 0,5 1,000 % ; [] {}"
)
TABLES = [
    "run,lr,epoch,val_acc,time\na,1,1,.5,3\na,1,2,.6,6\nb,2,1,.4,2\nb,2,2,.5,4\n",
    "Step,a - val_acc,a - val_acc__MIN,b - val_acc\n0,.1,.1,.2\n1,.3,.3,\n",
    "run_id,key,value,step,timestamp\na,val_acc,.5,0,1700000000000\na,loss,2,0,1700000000000\na,val_acc,.6,1,1700000009000\n",
    "Title\nrun;1;2;3\na;0,1;0,2;0,3\nb;0,2;1.000,5;\n",
    "epoch\ta\tb\n0.5\t.1\t.2\n1\t.2\t.3\n",
]
JSON = [
    '{"val_acc": [0.1, 0.2]}',
    '{"epoch": 0, "step": 4, "val": {"acc": 0.1}}\n{"epoch": 1, "step": 9, "val": {"acc": 1}}',
]
OUTPUT = [
    "Epoch 1/3\n\r1/9 - acc: 2\b\b\r9/9 - \x1b[1mval_acc\x1b[0m: 0.5\nEpoch 2/3\n9/9 val_acc=75%\n",
    "step 0: val acc 0.1\nstep 1: val acc 0.2\n@@step 2 acc nan\nstep 0: val acc 0.3\n",
    "{'val': {'acc': tensor(0.5)}, 'eval_runtime': 1, 'epoch': '0.5'}\n[1]\tval-acc:1e-3\n",
    "\rEpoch 0: 50%| 1/2 [00:00<00:00, 9it/s, val_acc=0.1]\r2/2 [00:01<?, ?it/s, val_acc=1,5]val_acc: 3/4\n",
    "val_acc: 0.5\nval_acc: 0.5\nval_acc: 0.6\nbest val_acc 0.6\n",
]


def build_seeds(target):
    if target == "output":
        return [text.encode() for text in OUTPUT]
    if target == "table":
        files = [path for path in DATA.rglob("*.csv") if path.stat().st_size < 2000]
        return [text.encode() for text in TABLES] + [path.read_bytes().replace(b"accuracy", b"acc") for path in files]
    if target == "json":
        state = b"".join((DATA / "hf/lr0.1/trainer_state.json").read_bytes().split())
        return [text.encode() for text in JSON] + [state.replace(b"eval_accuracy", b"val_acc")]
    if target == "events":
        content, records = next(DATA.rglob("events.*")).read_bytes(), []
        while content:
            (length,) = struct.unpack_from("<Q", content)
            records.append(content[12 : 12 + length])
            content = content[16 + length :]
        return [reader_invariants.SEPARATOR.join(records)]
    return [reader_invariants.serialize_valid_sweep()]


def run_fuzzer():
    target, work_directory = sys.argv[1], Path(tempfile.mkdtemp())
    corpus, scratch = work_directory / "corpus", work_directory / "scratch"
    corpus.mkdir()
    for index, seed in enumerate(build_seeds(target)):
        (corpus / str(index)).write_bytes(seed)
    (work_directory / "dictionary").write_text("".join(f'"{token}"\n' for token in TOKENS.split()))

    def check_input(content):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        reader_invariants.CHECKS[target](content, scratch)

    atheris.Setup(
        [sys.argv[0], str(corpus), f"-dict={work_directory / 'dictionary'}", "-timeout=10", *sys.argv[2:]], check_input
    )
    atheris.Fuzz()


if __name__ == "__main__":
    run_fuzzer()
