"""The rules for causes of death. A test runs each one's example.

`ENDINGS` recognise a record that tells of a death. `KINDS` then read its message, to tell a failure
that began in this process from the timeouts and broken connections that follow another's.
"""

import re
from typing import NamedTuple

from forwarder.lines.patterns import lazy
from forwarder.model.failure import CauseKind, Role


class Ending(NamedTuple):
    """The pattern's groups may give a `summary`, a `rank`, and a `signal` or an exit `code`."""

    name: str
    needle: str  # text that every match holds, so that a batch without it can be skipped
    pattern: re.Pattern[str]
    example: str
    role: Role = "crash"
    kind: CauseKind = "exception"
    only_last: bool = False  # it counts only at a log's end, so it is sought only there
    gives_way: bool = False  # some programs raise after it, and that crash is then the cause


class Kind(NamedTuple):
    name: str
    pattern: re.Pattern[str]
    example: str
    role: Role | None  # None leaves it as the ending has it
    kind: CauseKind


def _lines(pattern: str) -> re.Pattern[str]:
    return lazy(pattern, re.MULTILINE)


def _shell(name: str, words: str, role: Role) -> Ending:
    """A shell reports a child's fatal signal on a line of its own, or after the child's pid."""
    pattern = rf"\A(?:\S+: line \d+: +\d+ |(?={words}(?: \(core dumped\))?\Z))"
    example = f"job.sh: line 3: 4711 {words:24}python train.py"
    return Ending(name, words, _lines(f"{pattern}(?P<signal>{words})"), example, role, "signal")


def _bare_word(word: str) -> Ending:
    """dash says no more than this, and so may a line of generated text."""
    pattern = _lines(rf"\A(?P<signal>{word})\Z")
    return Ending(f"a bare `{word}`", word, pattern, word, "killed", "signal", only_last=True)


def _not_started(name: str, needle: str, command: str = "") -> Ending:
    """Scripts often go on without `module` or `nvidia-smi`, but not without their interpreter."""
    pattern = _lines(
        rf"\A(?:\S*sh|\S+: (?:line )?\d+|\S*env): (?:exec: )?"
        rf"(?P<summary>\S*?(?:{command or '[^ /]+'})['\u2019]?{needle})\Z"
    )
    example = f"job.sh: line 3: {'python' if command else 'module'}{needle}"
    role: Role = "exited" if command else "logged"
    return Ending(name, needle, pattern, example, role, "exit_code", only_last=True)


_LAUNCHERS = r"torchrun|mpirun|mpiexec|horovodrun|\bsrun|accelerate|deepspeed|\buv|poetry"
_TRAINERS = rf"\.py|(?:python|train|{_LAUNCHERS})[\w.-]*"
# A shell says the same of a file that it could not redirect to.
_TRAINER_FILES = rf"\.py|python[\d.]*|train[\w-]*\.sh|{_LAUNCHERS}"

# The first that matches a record decides. `python.py` and `torchrun.py` read the first two further.
ENDINGS = (
    Ending(
        "torchrun report",
        "first observed failure",
        _lines(r"^Root Cause \(first observed failure\):"),
        "Root Cause (first observed failure):\n[0]:\n  time : 2026-01-05_10:00:00\n"
        "  rank : 1 (local_rank: 1)\n  exitcode : 3 (pid: 71)",
        "exited",
    ),
    Ending(
        "Python traceback",
        "Traceback",
        _lines(r"Traceback \(most recent call last\)(?::? *$| ─)"),
        'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nOSError: gone',
    ),
    Ending(
        "Python syntax error",
        "SyntaxError: ",
        _lines(r"^(?P<summary>SyntaxError: .*)\Z"),
        "SyntaxError: invalid syntax",
    ),
    Ending(
        "Python indentation error",
        "IndentationError: ",
        _lines(r"^(?P<summary>IndentationError: .*)\Z"),
        "IndentationError: unexpected indent",
    ),
    Ending(
        "Python's missing program",
        ": can't open file '",
        _lines(r"\A\S*python[\d.]*: (?P<summary>can't open file .*)"),
        "python3: can't open file '/app/a.py': [Errno 2] No such file or directory",
        kind="exit_code",
    ),
    Ending(
        "Python's missing module",
        ": No module named ",
        _lines(r"\A\S*python[\d.]*: (?P<summary>No module named .*)"),
        "/usr/bin/python3: No module named train",
        kind="exit_code",
    ),
    Ending(
        "argparse",
        ".py: error: ",
        _lines(r"^(?P<summary>[\w.-]+\.py: error: .*)"),
        "train.py: error: unrecognized arguments: --lr",
        kind="exit_code",
    ),
    # Torchvision's reference scripts say this and exit, and so do the many that derive from them.
    Ending(
        "a loss that is not finite",
        ", stopping training",
        _lines(r"(?<!Error: )(?P<summary>[Ll]oss is -?(?:nan|inf), stopping training)[.!]?$"),
        "Loss is nan, stopping training",
        kind="exit_code",
        gives_way=True,
    ),
    # A process aborts after a timeout too, so an abort is the cause only if nothing explains it.
    Ending(
        "faulthandler's abort",
        "Fatal Python error",
        _lines(r"Fatal Python error: (?P<signal>Aborted)"),
        "Fatal Python error: Aborted",
        "exited",
        "signal",
    ),
    Ending(
        "faulthandler",
        "Fatal Python error",
        _lines(r"Fatal Python error: (?P<summary>.+)"),
        "Fatal Python error: Segmentation fault",
        kind="signal",
    ),
    Ending(
        "C++ exception",
        "terminate called",
        _lines(r"terminate called after throwing .*\n.*?what\(\): +(?P<summary>.+)"),
        "terminate called after throwing an instance of 'std::out_of_range'\n  what():  at: 7",
    ),
    Ending(
        "C++ abort",
        "terminate called",
        _lines(r"(?P<summary>terminate called (?:without|after|recursively).*)"),
        "terminate called without an active exception",
        "exited",
        "signal",
    ),
    Ending(
        "fatal check",
        "Check failed",
        _lines(r"(?:^F\d{4} |: F ).*?(?P<summary>Check failed.*)"),
        "F0105 10:00:00.000000 71 tensor.cc:88] Check failed: n > 0",
    ),
    Ending(
        "NCCL watchdog",
        "atchdog ",
        _lines(r"(?:\[Rank (?P<rank>\d+)\] )?(?P<summary>Watchdog caught collective .*)"),
        "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(OpType=ALLREDUCE)",
        "timeout",
        "collective_timeout",
    ),
    Ending(
        "NCCL watchdog's death",
        "atchdog ",
        _lines(r"watchdog thread terminated with exception: (?P<summary>.+)"),
        "[Rank 0] NCCL watchdog thread terminated with exception: CUDA error: misaligned address",
    ),
    Ending(
        "Rust panic",
        "panic",
        _lines(r"^thread 'main' (?:\(\d+\) )?panicked at (?:\S+:\n)?(?P<summary>.+)"),
        "thread 'main' panicked at src/main.rs:2:5:\nindex out of bounds",
    ),
    Ending(
        "Go panic",
        "goroutine ",
        _lines(r"^(?P<summary>(?:panic|fatal error): .*)\n(?:.*\n){0,40}?goroutine \d"),
        "panic: no shards\n\ngoroutine 1 [running]:",
    ),
    Ending(
        "Java exception",
        'in thread "main"',
        _lines(r'^Exception in thread "main" (?P<summary>.+)'),
        'Exception in thread "main" java.lang.IllegalStateException: no shards',
    ),
    Ending(
        ".NET exception",
        "Unhandled exception",
        _lines(r"^Unhandled exception\. (?P<summary>.+)"),
        "Unhandled exception. System.IO.IOException: gone",
    ),
    Ending(
        "Node error",
        "Node.js v",
        _lines(r"^(?P<summary>\w*Error\b.*)\n(?:.*\n){0,200}?Node\.js v\d"),
        "TypeError: x is not a function\n    at main (/app/a.js:2:1)\n\nNode.js v20.1.0",
    ),
    Ending(
        "Hydra",
        "HYDRA_FULL_ERROR",
        _lines(r"^Set the environment variable HYDRA_FULL_ERROR=1 for"),
        "Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.",
        "exited",
        "exit_code",
    ),
    Ending(
        "Lightning's interrupt",
        "attempting graceful shutdown",
        _lines(r"(?P<summary>Detected KeyboardInterrupt), attempting graceful shutdown"),
        "Detected KeyboardInterrupt, attempting graceful shutdown ...",
        "stopped",
        "signal",
    ),
    Ending(
        "Lightning's launcher",
        "terminated with code",
        _lines(r"(?:\[rank: (?P<rank>\d+)\] )?Child process .{0,40} with code (?P<code>-?\d+)"),
        "[rank: 1] Child process with PID 71 terminated with code -9. Forcefully terminating all",
        "exited",
    ),
    Ending(
        "DeepSpeed's launcher",
        "exits with return code",
        _lines(r"\] exits with return code = (?P<code>-?\d+)"),
        "[ERROR] [launch.py:325:sigkill_handler] ['python', 'a.py'] exits with return code = -9",
        "exited",
    ),
    Ending(
        "mpirun's signal report",
        "noticed that process rank",
        _lines(r"noticed that process rank (?P<rank>\d+) [^(]{0,300}\((?P<signal>[\w /]+)\)"),
        "mpirun noticed that process rank 1 with PID 0 on node a exited on signal 9 (Killed).",
        "killed",
    ),
    Ending(
        "mpirun's exit report",
        "Process name: [",
        _lines(r"^ *Process name: \[.{1,80},(?P<rank>\d+)\]"),
        "  Process name: [[9569,1],1]",
        "exited",
        "exit_code",
    ),
    Ending(
        "Slurm's OOM report",
        "error: Detected ",
        _lines(r"error: (?P<summary>Detected \d+ oom[_-]kill event.*)"),
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.",
        "killed",
        "out_of_memory",
    ),
    Ending(
        "Slurm's time limit",
        " CANCELLED AT ",
        _lines(r"\*\*\* (?P<summary>(?:JOB|STEP) .* DUE TO TIME LIMIT)"),
        "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-05T10:00:00 DUE TO TIME LIMIT ***",
        "killed",
        "signal",
    ),
    Ending(
        "Slurm's preemption",
        " CANCELLED AT ",
        _lines(r"\*\*\* (?P<summary>(?:JOB|STEP) .* DUE TO PREEMPTION)"),
        "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-05T10:00:00 DUE TO PREEMPTION ***",
        "killed",
        "evicted",
    ),
    Ending(
        "Slurm's node failure",
        " CANCELLED AT ",
        _lines(r"\*\*\* (?P<summary>(?:JOB|STEP) .* DUE TO NODE FAILURE)"),
        "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-05T10:00 DUE TO NODE FAILURE, SEE",
        "killed",
        "node_lost",
    ),
    Ending(
        "scancel",
        " CANCELLED AT ",
        _lines(r"\*\*\* (?P<summary>(?:JOB|STEP) \S+ ON \S+ CANCELLED AT \S+)"),
        "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-05T10:00:00 ***",
        "stopped",
        "signal",
    ),
    Ending(
        "srun's report",
        "srun: error",
        _lines(
            r"srun: error: \S+: (?:task (?P<rank>\d+)|tasks [\d,-]+): "
            r"(?:Exited with exit code (?P<code>\d+)|(?P<signal>[A-Z][\w ]+\w))"
        ),
        "srun: error: node-2: task 3: Exited with exit code 1",
        "exited",
    ),
    _bare_word("Killed"),
    _bare_word("Aborted"),
    _shell("a shell's report of SIGKILL", "Killed", "killed"),
    _shell("a shell's report of SIGSEGV", "Segmentation fault", "killed"),
    _shell("a shell's report of SIGBUS", "Bus error", "killed"),
    _shell("a shell's report of SIGILL", "Illegal instruction", "killed"),
    _shell("a shell's report of SIGABRT", "Aborted", "killed"),
    _shell("a shell's report of SIGFPE", "Floating point exception", "killed")._replace(
        only_last=True
    ),
    _not_started("bash's missing trainer", ": command not found", _TRAINERS),
    _not_started("dash's missing trainer", ": not found", _TRAINERS),
    _not_started("a trainer's wrong path", ": No such file or directory", _TRAINER_FILES),
    _not_started("a trainer that may not be run", ": Permission denied", _TRAINER_FILES),
    _not_started("bash's missing command", ": command not found"),
    _not_started("dash's missing command", ": not found"),
)

_PEERS = r"gloo|nccl|c10d|Dist[A-Z]\w+Error|TCPStore|tcp/pair"

# The first that matches a message decides. A message that none matches keeps its ending's kind.
KINDS = (
    Kind(
        "interrupt",
        lazy(r"\A(?:KeyboardInterrupt|[\w.]*SignalException: Process \d+ got signal)"),
        "KeyboardInterrupt",
        "stopped",
        "signal",
    ),
    Kind(
        "GPU memory",
        lazy(
            r"(?i:(?:CUDA|HIP|XPU|MPS backend|NPU)\b.{0,20}out of memory)|_STATUS_ALLOC_FAILED"
            r"|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY"
            r"|OOM when allocating(?s:.{0,400}?)GPU|RESOURCE_EXHAUSTED: Out of memory"
        ),
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
        None,
        "gpu_out_of_memory",
    ),
    Kind(
        "memory",
        lazy(
            r"\A[\w.]*MemoryError|(?i:can(?:'t|not) allocate memory|out of memory)|bad_alloc"
            r"|not enough memory|OOM when allocating|running low on memory|out of shared memory"
        ),
        "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 GB",
        None,
        "out_of_memory",
    ),
    Kind(
        "a killed child",
        lazy(r"DataLoader worker .{0,20} killed by signal: (?!Terminated)|' died with <Signals\."),
        "RuntimeError: DataLoader worker (pid 71) is killed by signal: Killed.",
        None,
        "signal",
    ),
    Kind(
        "collective timeout",
        lazy(
            r"Watchdog caught collective|Timed out waiting \d+ms for (?:recv|send)"
            r"|(?:Ranks? (?P<awaited>\d+) )?failed to pass monitoredBarrier|collective timeout"
            r"|Timed out initializing process group|RendezvousTimeoutError|wait timeout after"
            r"|Dist(?:Store|Backend)Error.{0,400}?(?i:timed out|timeout)"
            r"|got error: Socket Timeout|The client socket has timed out"
        ),
        "RuntimeError: [unbound_buffer.cc:78] Timed out waiting 3000ms for recv operation",
        "timeout",
        "collective_timeout",
    ),
    Kind(
        "lost peer",
        lazy(
            rf"(?is:(?:{_PEERS}).{{0,400}}?(?:closed by|reset by peer|broken pipe|got 0 bytes))"
            r"|remote process exited|ncclRemoteError|NCCL communicator was aborted"
            r"|Connection closed by peer \[|Rendezvous(?:Connection|Closed)Error"
            r"|Horovod has been shut down|DataLoader worker .{0,20} killed by signal: Terminated"
        ),
        "RuntimeError: [gloo/transport/tcp/pair.cc:561] Connection closed by peer [10.0.0.2]:5291",
        "echo",
        "exception",
    ),
)


def follows_another(message: str) -> bool:
    """Whether it tells of a timeout or a lost connection, which another process caused."""
    kind = next((each for each in KINDS if each.pattern.search(message)), None)
    return kind is not None and kind.role in ("timeout", "echo")
