# How each of these runs ended. The logs are the merged output of real programs: CPython 3.11,
# bash, torch 2.16 with gloo, Lightning 2.6 and Open MPI 4.1. The expectations are model-labelled.
# `summary` is a pattern. A run with no `cause` did not fail.
after_warning: {cause: {kind: exception, summary: "^RuntimeError: the loss is not finite$"}}
chained: {cause: {kind: exception, summary: "^ValueError: the config has no lr$"}}
interrupt: {status: STOPPED}
lightning_interrupt: {status: STOPPED}
memory: {cause: {kind: out_of_memory, summary: "^MemoryError at p.py:19$"}}
mpi_kill: {cause: {kind: signal, summary: SIGKILL, rank: 1}}
mpi_raise: {cause: {kind: exception, summary: the loss is not finite, rank: 1}}
nan_guard: {cause: {kind: exit_code, summary: "^Loss is nan, stopping training$"}}
nan_guard_goes_on: {}
nan_guard_on_bar: {cause: {kind: exit_code, summary: "^Loss is inf, stopping training$"}}
nan_guard_raises: {cause: {kind: exception, summary: "^Exception: Loss is infinite$"}}
print_exc: {}
print_exit: {cause: {kind: exception, summary: the bucket is gone}}
reraise: {cause: {kind: exception, summary: the loss is not finite}}
shell_kill: {cause: {kind: signal, summary: SIGKILL}}
shell_segv: {cause: {kind: signal, summary: Segmentation fault}}
spawn_raise: {cause: {kind: exception, summary: "^ValueError: shard 7 is empty$", rank: 1}}
syntax: {cause: {kind: exception, summary: "^SyntaxError: invalid syntax$"}}
thread: {}
torchrun_exit: {cause: {kind: exit_code, summary: code 3, rank: 1}}
torchrun_kill: {cause: {kind: signal, summary: SIGKILL, rank: 1}}
torchrun_nan_guard: {cause: {kind: exit_code, summary: "^Loss is nan, stopping", rank: 1}}
torchrun_oom: {cause: {kind: out_of_memory, summary: "can't allocate memory", rank: 1}}
torchrun_segv: {cause: {kind: signal, summary: SIGSEGV, rank: 1}}
torchrun_tee_hang: {cause: {kind: collective_timeout, summary: Timed out, rank: 2}}
