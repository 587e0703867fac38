"""`cutoff run` on small programs: the script's I/O, its termination, and the recorded run."""

import fcntl
import os
import shutil
import signal
import struct
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import pytest
from support.processes import find_live_pids, get_process_state, wait_until

import cutoff

DIVERGING_SCRIPT = "print('epoch 1 val_loss: 0.5'); print('epoch 2 val_loss: nan'); time.sleep(60)"
SLEEPING_SCRIPT = "open(f'{os.getpid()}.pid', 'w').close(); print('epoch 1 val_loss: 0.5'); time.sleep(60)"


def load_single_run():
    (run,) = cutoff.Sweep("runs").runs
    return run


def has_reported():
    return cutoff.Sweep.exists("runs") and any(run.epochs_trained for run in cutoff.Sweep("runs").runs)


def test_output_is_forwarded_unchanged_per_stream(run_cutoff):
    code = r"""
sys.stdout.buffer.write(b'\xff\x00\r\x1b[1mepoch 1\nval_loss: 0.5\r\n' + b'x' * 3_000_000)
sys.stderr.write('epoch 2 val_loss=0.25')
"""
    result = run_cutoff("--checkpoint", "best.pt", code=code)
    assert result.stdout == b"\xff\x00\r\x1b[1mepoch 1\nval_loss: 0.5\r\n" + b"x" * 3_000_000
    assert (result.returncode, result.stderr) == (0, "epoch 2 val_loss=0.25")
    run = load_single_run()
    assert (run.state, run.curve.values.tolist()) == ("finished", [0.5, 0.25])
    assert run.checkpoint == os.path.abspath("best.pt")


def test_output_is_unbuffered_and_stdin_is_inherited(start_cutoff):
    process = start_cutoff(code="print('name?', end=''); print(input())", stdin=subprocess.PIPE)
    assert process.stdout.read(5) == b"name?"
    assert process.communicate(b"$(me) *\n")[0] == b"$(me) *\n"


def test_streams_that_share_file_keep_order(run_cutoff):
    result = run_cutoff(
        code="for n in range(500): os.write(1 + n % 2, b'val_loss=%d\\n' % n)", stderr=subprocess.STDOUT
    )
    assert [line for line in result.stdout.split() if b"=" in line][:20] == [b"val_loss=%d" % n for n in range(20)]


def test_terminal_is_forwarded_as_pseudoterminal(start_cutoff):
    master_fd, slave_fd = os.openpty()
    fcntl.ioctl(master_fd, termios.TIOCSWINSZ, struct.pack("4H", 30, 111, 0, 0))
    process = start_cutoff(
        code="print(os.get_terminal_size().columns, 'val_loss=0.5')", stdout=slave_fd, stderr=slave_fd
    )
    os.close(slave_fd)
    output = b""
    with suppress(OSError):
        for chunk in iter(lambda: os.read(master_fd, 100), b""):
            output += chunk
    os.close(master_fd)
    assert (process.wait(), output) == (0, b"111 val_loss=0.5\r\n")


def test_cut_terminates_all_processes_and_exits_with_0(run_cutoff):
    code = f"""
signal.signal(signal.SIGTERM, lambda *_: print('saved'))
for detached in (False, True):
    subprocess.run(['sh', '-c', 'trap "" TERM; sleep 60 & : > $!.pid'], start_new_session=detached)
open(f'{{os.getpid()}}.pid', 'w').close()
{DIVERGING_SCRIPT}
"""
    result = run_cutoff("--kill-after", "0.5", code=code)
    assert (result.returncode, load_single_run().state, find_live_pids()) == (0, "diverged", [])
    assert result.stdout.endswith(b"saved\n") and "Stopped at epoch 2" in result.stderr


def test_values_after_exit_save_no_epochs(run_cutoff):
    run_cutoff("--rule", "Plateau(1)", "--", "sh", "-c", "(sleep 0.2; seq -f val_loss=%g 9) &")
    assert (load_single_run().state, load_single_run().epochs_trained, load_single_run().epochs_saved) == (
        "finished",
        9,
        0,
    )


def test_dry_run_does_not_stop_script(run_cutoff):
    result = run_cutoff("--dry-run", code=DIVERGING_SCRIPT.replace("60", "0.5") + "; print('finished')")
    assert result.stdout.endswith(b"finished\n") and "Would stop at epoch 2" in result.stderr


@pytest.mark.parametrize(
    ("code", "exit_code"), [("print('val_loss=1'); sys.exit(3)", 3), ("os.kill(os.getpid(), signal.SIGKILL)", 137)]
)
def test_failing_script_exit_code_is_propagated(run_cutoff, code, exit_code):
    assert (run_cutoff(code=code).returncode, load_single_run().state) == (exit_code, "aborted")


def test_missing_program_exits_with_127(run_cutoff):
    result = run_cutoff("--", "./absent")
    assert result.returncode == 127 and result.stderr.count("\n") == 1 and not Path("runs").exists()


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGHUP"])
def test_script_that_trains_on_after_a_signal_finishes(run_cutoff, name):
    code = f"""
signal.signal(signal.{name}, lambda *_: print('saved'))
os.kill(os.getppid(), signal.{name})
time.sleep(0.3)
for epoch in range(1, 6):
    print(f'epoch {{epoch}} val_loss: {{1 / epoch}}')
"""
    assert (run_cutoff(code=code).stdout[:5], load_single_run().state) == (b"saved", "finished")


@pytest.mark.parametrize(
    ("signal_number", "handler", "exit_code"),
    [(signal.SIGINT, "signal.SIG_DFL", 130), (signal.SIGTERM, "lambda *_: sys.exit(0)", 0)],
)
def test_signal_is_forwarded_and_same_command_resumes(start_cutoff, run_cutoff, signal_number, handler, exit_code):
    process = start_cutoff(
        code=f"signal.signal({int(signal_number)}, {handler}); {SLEEPING_SCRIPT}", preexec_fn=reset_sigint
    )
    wait_until(has_reported)
    process.send_signal(signal_number)
    assert (process.wait(), load_single_run().state, find_live_pids()) == (exit_code, "aborted", [])
    run_cutoff(code="print('epoch 2 val_loss: 0.25')")
    assert (load_single_run().state, load_single_run().curve.values.tolist()) == ("finished", [0.5, 0.25])


def test_zero_based_script_resumes_at_correct_epoch(run_cutoff):
    for epochs in ((0, 1), (2, 3)):
        run_cutoff(code=f"for epoch in {epochs}: print(f'epoch {{epoch}} val_loss: {{9 - epoch}}')\nsys.exit(1)")
    assert (load_single_run().curve.epochs.tolist(), load_single_run().curve.values.tolist()) == (
        [1, 2, 3, 4],
        [9, 8, 7, 6],
    )


def reset_sigint():
    """A test suite that runs in the background inherits SIG_IGN for SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_script_is_suspended_and_killed_with_supervisor(start_cutoff):
    process = start_cutoff(code=SLEEPING_SCRIPT)
    wait_until(has_reported)
    (script_pid,) = find_live_pids()
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: get_process_state(script_pid) == get_process_state(process.pid) == "T")
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: get_process_state(script_pid) != "T")
    process.kill()
    wait_until(lambda: not find_live_pids())


def test_stopped_run_is_reevaluated_after_restart(run_cutoff):
    run_cutoff(code=DIVERGING_SCRIPT)
    run_cutoff(code="for epoch in (1, 2, 3): print(f'epoch {epoch} val_loss: {1 / epoch}'); time.sleep(0.05)")
    assert (load_single_run().state, load_single_run().epochs_trained) == ("finished", 3)


def test_misspelled_metric_warns_early_and_creates_no_sweep(start_cutoff):
    code = "for epoch in (1, 2): print(f'epoch {epoch} loss=1 val_loss=2'); time.sleep(0.1)\ninput()"
    process = start_cutoff(code=code, monitor="valid_loss", stdin=subprocess.PIPE)
    assert b"Did you mean 'val_loss'? Available: 'loss', 'val_loss'" in process.stderr.readline()
    process.communicate(b"\n")
    assert process.returncode == 0 and not Path("runs").exists()


def test_reporting_error_does_not_end_training(run_cutoff):
    code = "print('val_acc: 85'); time.sleep(0.3); print('val_acc: 86'); print('finished')"
    result = run_cutoff("--rule", "ACT(10)", code=code, monitor="val_acc")
    assert (result.returncode, result.stderr.count("no longer monitored")) == (0, 1) and result.stdout.endswith(
        b"finished\n"
    )


def test_deleted_directory_and_closed_pipe_do_not_end_training(start_cutoff):
    process = start_cutoff(
        code="print('val_loss=1'); input(); print('val_loss=0.5\\n' * 9); sys.exit(5)", stdin=subprocess.PIPE
    )
    wait_until(has_reported)
    shutil.rmtree("runs")
    process.stdout.close()
    process.stdin.write(b"\n")
    process.stdin.close()
    assert process.wait() == 5


def test_max_steps_selects_step_unit(run_cutoff):
    run_cutoff("--max-steps", "300", code="for n in (100, 200, 300): print(f'epoch 0 step {n} val_loss {1 / n}')")
    assert (load_single_run().unit, load_single_run().curve.epochs.tolist()) == ("step", [100, 200, 300])


def test_steps_within_one_epoch_suggest_max_steps(start_cutoff):
    process = start_cutoff(
        code="for n in range(9): print(f'epoch 0 step {n} val_loss=0.{n}')\ninput()", stdin=subprocess.PIPE
    )
    assert b"pass --max-steps" in process.stderr.readline()


def test_tailer_skips_old_and_partial_rows(run_cutoff):
    Path("log.csv").write_text("epoch,val_loss\n0,9\n1,9\n2,nan\n")
    code = r"""
with open('log.csv', 'a') as log:
    for text in ('0,0.5', '7\n', '1,0.25\n2,nan\n'):
        log.write(text); log.flush(); time.sleep(0.4)
time.sleep(60)
"""
    assert run_cutoff("--logs", "log.csv", code=code).returncode == 0
    assert load_single_run().curve.values.tolist()[:2] == [0.57, 0.25] and load_single_run().state == "diverged"


def test_tailer_ignores_unchanged_logs(run_cutoff):
    Path("logs").mkdir()
    Path("logs/old.jsonl").write_text('{"epoch": 1, "val_loss": 9}\n{"epoch": 2, "val_loss": 8}\n')
    run_cutoff("--logs", "logs", code="""open('logs/new.jsonl', 'w').write('{"epoch": 1, "val_loss": 0.5}')""")
    assert load_single_run().curve.values.tolist() == [0.5]


def test_tailer_ignores_log_of_concurrent_job(run_cutoff):
    Path("logs/version_0").mkdir(parents=True)
    Path("logs/version_0/metrics.csv").write_text("epoch,val_loss\n0,9\n")
    code = r"""
open('logs/version_0/metrics.csv', 'a').write('1,nan\n')  # Simulates the other job.
time.sleep(0.4)
os.mkdir('logs/version_1')
open('logs/version_1/metrics.csv', 'w').write('epoch,val_loss\n0,0.5\n')
"""
    run_cutoff("--logs", "logs", code=code)
    assert (load_single_run().state, load_single_run().curve.values.tolist()) == ("finished", [0.5])


def test_tailer_rejects_logs_of_several_runs(run_cutoff):
    code = "os.mkdir('logs')\nfor n in (1, 2): open(f'logs/{n}.csv', 'w').write(f'epoch,val_loss\\n1,{n}\\n')"
    result = run_cutoff("--logs", "logs", code=code)
    assert result.returncode == 0 and "give each its own --logs" in result.stderr


def test_secrets_are_neither_stored_nor_printed(run_cutoff):
    result = run_cutoff("--param", "api_key=hunter2", "--", "sh", "-c", "echo val_loss=1", "--password", "hunter2")
    stored = b"".join(path.name.encode() + path.read_bytes() for path in Path("runs").iterdir())
    assert load_single_run().best_value == 1 and b"hunter2" not in stored and "hunter2" not in result.stderr
