"""What a crash looks like in each language, and what else is printed on several lines.

A rule is a small transition table. Its first line puts it in a phase, and each phase says which
lines may follow and where they lead. Patterns see a line without colour codes or a launcher's
prefix, and have no groups. `traces.py` runs the tables.
"""

from typing import NamedTuple

import msgspec

from forwarder.lines.markers import UPPER_CASE

Moves = dict[str, str]  # a line's pattern, and the phase that it leads to


class Phase(msgspec.Struct, frozen=True):
    next: Moves = {}  # for the very next line
    later: Moves = {}  # also after blank lines and lines in doubt, which then join too
    patience: int = 0  # how many lines of no known kind may wait in doubt
    text: str | None = None  # where such a line leads; with `patience`, only if it is likely
    wait: float | None = 1.0  # seconds for a further line; None if one is sure to come
    proven: bool = True  # otherwise the line that led here is in doubt


class Rule(NamedTuple):
    name: str
    starts: Moves
    phases: dict[str, Phase]
    example: str
    anywhere: Moves = {}  # first lines that may stand behind other text, such as a date
    is_trace: bool = True


JSON_RULE, WARNING_RULE = "JSON on several lines", "Python warning"
DONE, HEADING = "done", "heading"
MESSAGE = "raised or message"  # `traces.py` chooses, by what is known of the exception

METRIC = r"\s*+(?:[\w/@.-]++\s*+[=:]\s*+[-+]?\.?[0-9]|(?i:epoch|step|iter\w*+)\W{1,3}[0-9])"
# A report of progress that does not begin with its metric, as `Train Epoch: 2 [64/640] Loss: 0.3`.
PROGRESS = (
    r"(?i:.{0,60}?(?:(?:epoch|step|iter(?:ation)?|batch|episode|round)\W{1,3}\d|\[ *\d+/\d+\])"
    r".{0,200}?\d\.\d"
    r"|\W*+(?:\d[\W\d]*+)?(?:(?:train|val|test|avg|average)\w*+\W++)?(?:loss|acc)\w*+\W{1,3}\d++\.\d)"
)
_INDENTED = rf"(?!{METRIC})[ \t]"

_PYTHON_HEADER = r"(?:  \+ Exception Group )?Traceback \(most recent call last\):$"
_PYTHON_FRAME = r'  File ".*", line \d'
_EXCEPTION = (
    rf"(?!(?:{UPPER_CASE})\b|[a-z_0-9]++(?:$|: *+[-+.0-9]))"
    r"[^\W\d][\w.<>]*+(?:\([\w.]++\))?(?:: |:?$)"
)
_BOX_TOP = r" *+[╭+][─-]++ Traceback \(most recent call last\) [─-]"
_CHAIN = r" *+(?:During handling of the above exception|The above exception was the direct cause)"
_NATIVE_FRAME = r"Exception raised from |frame #\d|<omitting python frames>"
_PYTHON_STARTS = {_PYTHON_HEADER: "header", _BOX_TOP: "box"}
_AFTER_EXCEPTION = {
    f"Original {_PYTHON_HEADER}": "header",
    '"""$': "raised",
    _INDENTED: MESSAGE,
    "CUDA kernel errors might|For debugging consider|Compile with `TORCH_USE|Search for `cuda"
    r"|nccl\w+Error: |Last error:|\[SQL: |\[parameters: |\(Background on this error": MESSAGE,
}
_LATER_IN_PYTHON = {_CHAIN: "chained", _NATIVE_FRAME: "raised"}
_FRAMES = Phase(
    later={r" ++\+-{36}$": "raised", r'[ \t]|> File "': "frames", _EXCEPTION: MESSAGE}, wait=None
)

_THROWN = r"(?:[A-Za-z][\w$]*+\.)++[A-Z][\w$]*+(?<=tion|rror|able)(?: \(\w++\))?(?::|$)"
_JS_ERROR = r"(?:Uncaught )?(?:[A-Z]\w*)?(?:Error|Exception)(?: \[\w++\])?(?:: |$)"
_JS_FRAME = r" {4,}+at .*(?::\d+:\d+\)?|<anonymous>\)?|\((?:index \d+|native)\))"
_AT_FRAMES = {
    rf"{_JS_FRAME} \{{$": "js properties",
    rf"{_JS_FRAME},?$": "js",
    r"(?:   ){1,3}at [\w.`<>+|\[\],]++\([^:]*\)(?: in .*:line \d+)?$(?<!Method\))(?<!Source\))": (
        "dotnet"
    ),
    r"[ \t]++at [\w$.<>/@ \[\]-]++\(.*\)": "java",
}
_GOROUTINE = r"goroutine \d++ [^\[]{0,80}\["
_GO_FRAME = r"\t\S+\.(?:go|s):\d"
_GO_FUNCTION = r"[\w/~%-]++\.[\w/.()*\[\]-]++$"
_RUBY_FRAME = r"\S+:\d+:in [`']"
_PHP_ERROR = r"(?:PHP )?Fatal error: ++Uncaught "
_THREAD = r"(?:Current thread|Thread) 0x\w++ .*\(most recent call first\):$"
_STACK = r"Stack \(most recent call (?:first|last)\):$"
_SIGNAL = r"\*\*\* (?:Aborted at|SIG[A-Z]++ |Check failure stack trace)"
_CPP_FRAMES = {rf"{_NATIVE_FRAME}|{_SIGNAL}|(?:PC: | ++)@ ++0x": "c++"}
_KLOG_VALUE = r"=<$"

# What may follow a log message of WARNING or worse, and then belongs to it.
_AFTER_MESSAGE = {
    **_AT_FRAMES,
    _GO_FRAME: "go",
    _NATIVE_FRAME: "c++",
    "Stack trace:$": "php",
    _STACK: "threads",
    f"{_THROWN}|{_JS_ERROR}": "thrown",
}
_AFTER_ERROR = {**_PYTHON_STARTS, f"panic: |{_GOROUTINE}": "go", **_AFTER_MESSAGE}
_PART_OF_MESSAGE = f"{_INDENTED}|future: <|{_GO_FUNCTION}"
COMMON_PHASES = {
    "lead": Phase(later={**_AFTER_ERROR, _PART_OF_MESSAGE: "lead"}, wait=0.25, proven=False),
    "warning": Phase(
        later={**_AFTER_MESSAGE, _PART_OF_MESSAGE: "warning"}, wait=0.25, proven=False
    ),
    # `Error: ...` may be a message or an exception.
    "error": Phase(later={**_AFTER_ERROR, _INDENTED: "error"}, patience=8, proven=False),
    "thrown": Phase(later={**_AT_FRAMES, _INDENTED: "thrown"}, patience=8, proven=False),
    DONE: Phase(),
}

RULES = (
    Rule(
        "Python",
        starts={
            _PYTHON_FRAME: "frames",
            r"[\w.]+RemoteTraceback: ?$": "chained",
            r"Exception (?:in thread [^\"].*:$|ignored )|Process [\w:-]+:$": "caught",
        },
        anywhere={_PYTHON_HEADER: "header"},
        phases={
            "caught": Phase(next=_PYTHON_STARTS, proven=False),
            "header": _FRAMES,
            "frames": _FRAMES,
            "raised": Phase(next=_AFTER_EXCEPTION, later=_LATER_IN_PYTHON),
            # The message may go on, and it surely does.
            "message": Phase(
                next=_AFTER_EXCEPTION,
                later={**_LATER_IN_PYTHON, _INDENTED: MESSAGE},
                patience=8,
                text=MESSAGE,
            ),
            "announced": Phase(
                later={
                    **_LATER_IN_PYTHON,
                    f"(?:Original )?{_PYTHON_HEADER}": "header",
                    rf"{_PYTHON_FRAME}| ++[~^]++$": "frames",  # Ray leaves out some lines
                    r"[\w.]++(?<=Error): ": MESSAGE,
                    "={20,}$": "report",
                    _INDENTED: MESSAGE,
                },
                text=MESSAGE,
            ),
            "chained": Phase(
                later={
                    **_PYTHON_STARTS,
                    '"""$': "chained",
                    "ray::| ": "frames",
                    _EXCEPTION: MESSAGE,
                }
            ),
            # torchrun's table of failures
            "report": Phase(later={"={20,}$": DONE, " |-{20}": "report"}, text="report", wait=2.0),
        },
        example="Traceback (most recent call last):\n"
        '  File "fit.py", line 3, in <module>\n'
        "    load(path)\n"
        "RuntimeError: CUDA error: device-side assert triggered\n"
        "CUDA kernel errors might be asynchronously reported at some other API call.",
    ),
    Rule(
        "rich",
        starts={_BOX_TOP: "box"},
        phases={
            "box": Phase(next={" *+[│|]": "box", r" *+[╰+][─-]": "boxed"}, wait=None),
            "boxed": Phase(next={" *+╭": "box", f" *+{_EXCEPTION}": MESSAGE}),
        },
        example="╭─── Traceback (most recent call last) ───╮\n"
        "│ /app/fit.py:9 in <module>               │\n"
        "╰─────────────────────────────────────────╯\n"
        "RuntimeError: no device",
    ),
    Rule(
        "faulthandler",
        starts={rf"Fatal Python error: |Timeout \([\d:.]++\)!$|{_THREAD}|{_STACK}": "threads"},
        phases={
            "threads": Phase(
                later={
                    rf"{_THREAD}|{_STACK}|Current thread's C stack|Python runtime state: |\.\.\.$"
                    r"|  (?:File |Binary file |<|\.\.\.|Garbage-collecting|  \S)": "threads",
                    "Extension modules: ": DONE,
                }
            )
        },
        example="Fatal Python error: Segmentation fault\n\n"
        "Current thread 0x00007f3a (most recent call first):\n"
        '  File "fit.py", line 5 in step',
    ),
    Rule(
        "C++",
        starts={
            r"terminate called |libc\+\+abi(?:\.dylib)?: terminating": "c++",
            f"Exception raised from |{_SIGNAL}": "c++",
        },
        phases={
            "c++": Phase(
                next={r"  what\(\):": "c++ what", "terminate called recursively": "c++"},
                later=_CPP_FRAMES,
            ),
            "c++ what": Phase(later=_CPP_FRAMES, patience=8, text="c++ what"),
        },
        example="terminate called after throwing an instance of 'std::runtime_error'\n"
        "  what():  no device",
    ),
    Rule(
        "Java",
        starts={
            _THROWN: "thrown",
            **_AT_FRAMES,
            r"[A-Z][a-z]{2} \d\d, \d{4} [\d:]++[ \u202f][AP]M [\w.$]++(?: [\w$<>]++)?$": HEADING,
        },
        anywhere={r'Exception in thread "': "java header", rf"(?<= ){_THROWN}": "thrown"},
        phases={
            # java.util.logging puts the level on a message's second line.
            HEADING: Phase(
                next={"SEVERE: ": "lead", "(?:WARNING|INFO|CONFIG|FINE\\w*): ": "warning"},
                proven=False,
            ),
            "java header": Phase(later={r"\s++at ": "java"}, patience=20),
            "java": Phase(
                next={r"\s++(?:at |\.\.\. \d+ )": "java"},
                later={r"\s*+(?:Caused by|Suppressed): ": "java header"},
                wait=2.0,
            ),
        },
        example='Exception in thread "main" java.lang.IllegalStateException: closed\n'
        "\tat com.example.App.run(App.java:12)\n"
        "Caused by: java.io.IOException: gone\n"
        "\tat com.example.Io.<init>(Native Method)\n"
        "\t... 1 more",
    ),
    Rule(
        "Node.js",
        starts={
            _JS_ERROR: "thrown",
            r"(?:/|file:///|node:|\[eval\]|\[stdin\])\S*:\d+$": "js source",
        },
        phases={
            "js source": Phase(
                later={**_AT_FRAMES, _JS_ERROR: "thrown", r"[ \t]*+\^": "js source"},
                patience=4,
                proven=False,
            ),
            "js": Phase(
                next={r" ++at .* \{$": "js properties", r" ++(?:at |\.\.\. \d+ )": "js"},
                later={r"Node\.js v\d": DONE, "Emitted '.*' event .*at:$": "js"},
            ),
            "js properties": Phase(later={" ": "js properties", r"\}$": "js"}),
        },
        example="TypeError: Cannot read properties of undefined (reading 'id')\n"
        "    at pick (/srv/app/rows.js:8:14) {\n"
        "  code: 'E_ROW'\n"
        "}",
    ),
    Rule(
        ".NET",
        starts={r"Unhandled [Ee]xception[.:] ": "dotnet"},
        phases={
            "dotnet": Phase(later={r" ++(?:at |---> )| *+--- End of ": "dotnet"}, patience=4),
        },
        example="Unhandled exception. System.InvalidOperationException: closed\n"
        " ---> System.IO.IOException: gone\n"
        "   at Api.Disk.Read() in /src/Disk.cs:line 9\n"
        "   --- End of inner exception stack trace ---\n"
        "   at Api.Program.Main(String[] args)",
    ),
    Rule(
        "Go",
        starts={r"panic: |fatal error: |SIG[A-Z]{3,4}: [a-z]": "go reason", _GOROUTINE: "go"},
        anywhere={r"(?<= )(?:panic: |panic serving |fatal error: )": "go message"},
        phases={
            "go message": Phase(later={_GOROUTINE: "go"}, patience=4, proven=False),
            "go reason": Phase(
                next={r"\t|\[signal |PC=0x": "go reason"},
                later={f"{_GOROUTINE}|runtime stack:": "go"},
                patience=8,
            ),
            "go": Phase(
                later={
                    rf"\t|{_GOROUTINE}|\[signal |created by |runtime stack:|exit status \d++$"
                    r"|\.\.\.[\w ]*frames elided|[a-z0-9]{2,6} ++0x[0-9a-f]++$"
                    r"|(?:panic|[\w/~%-]++\.\S*)\([^()]*\)$": "go",
                    _GO_FUNCTION: "go function",
                },
                wait=2.0,
            ),
            "go function": Phase(later={_GO_FRAME: "go"}, proven=False),
        },
        example="panic: runtime error: index out of range [3] with length 2\n\n"
        "goroutine 1 [running]:\n"
        "main.(*Server).run(0xc000012345, {0x4a, 0x2})\n"
        "\t/app/main.go:12 +0x1d",
    ),
    Rule(
        "Rust",
        starts={
            r"thread '.*' (?:\(\d++\) )?panicked at .*:$": "rust header",
            r"thread '.*' (?:\(\d++\) )?(?:panicked at |has overflowed)": "rust",
        },
        phases={
            "rust header": Phase(later={".": "rust"}),
            "rust": Phase(
                next={"[ \t]": "rust", "fatal runtime error: ": DONE},
                later={"note: run with `RUST_BACKTRACE": DONE, "stack backtrace:$": "rust frames"},
                text="rust",
                patience=8,
            ),
            "rust frames": Phase(
                next={r" ++(?:\d++: |at )": "rust frames", "note: Some details": DONE}
            ),
        },
        example="thread 'main' panicked at src/batch.rs:88:14:\n"
        "index out of bounds: the len is 4 but the index is 7\n"
        "note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace",
    ),
    Rule(
        "Ruby",
        starts={rf"{_RUBY_FRAME}.*\([A-Z][\w:]*+\)$": "ruby"},
        phases={
            "ruby": Phase(
                next={_RUBY_FRAME: "ruby"},
                later={
                    rf"\t(?:from {_RUBY_FRAME}| \.\.\. \d+ levels)| *+\^++$|Did you mean": "ruby"
                },
                patience=6,
            )
        },
        example="export.rb:14:in `fetch': key not found: :run (KeyError)\n"
        "\tfrom export.rb:30:in `<main>'",
    ),
    Rule(
        "PHP",
        starts={rf"(?:\[[^\]]{{8,40}}+\] )?{_PHP_ERROR}": "php"},
        phases={
            "php": Phase(
                later={r"Stack trace:$|#\d++ |Next [\w\\]++: ": "php", "  thrown in ": DONE},
                patience=6,
            )
        },
        example="PHP Fatal error:  Uncaught RuntimeException: no model in /srv/score.php:12\n"
        "Stack trace:\n"
        "#0 {main}\n"
        "  thrown in /srv/score.php on line 12",
    ),
    Rule(
        "klog's long value",
        starts={},
        anywhere={rf"(?<=\w){_KLOG_VALUE}": "klog"},
        phases={"klog": Phase(later={rf"\t| >.*{_KLOG_VALUE}": "klog", " >": DONE})},
        example='E0203 08:11:02.140551 1 sync.go:210] "Sync failed" err=<\n\tnot mounted\n > n=4',
        is_trace=False,
    ),
    Rule(
        JSON_RULE,
        starts={r"\{ *+$": "json"},
        phases={"json": Phase(next={r'[ \t"]': "json", r"\} *+$": DONE})},
        example='{\n  "level": "error",\n  "msg": "slow shard"\n}',
        is_trace=False,
    ),
    Rule(
        WARNING_RULE,
        starts={r"/\S*lightning\w*+/\S+\.py:\d++: ": "warned"},  # it leaves out the category
        anywhere={r"^(?:[A-Za-z]:)?[^:]{1,400}+:\d++: \w*Warning: ": "warned"},
        phases={
            "warned": Phase(later={r"  (?![\w/]++ ?[=:] ?[-+.0-9e]++$)\S": DONE}, patience=12),
        },
        example="/app/fit.py:12: UserWarning: lr is high\n  warnings.warn(message)",
        is_trace=False,
    ),
)
# A quick check that passes each line that `starts` matches, or that may follow a log message.
MAY_MATTER = (
    r"[ \t\x1b{╭+*/(<]|Exception |Process |Fatal |Timeout |Current |Thread |Stack |Un[ch]|PHP "
    r"|terminate |fatal |goroutine |thread |frame |Traceback |[A-Z][a-z][a-z] \d\d,"
    r"|\[[^\]]*+\](?:[:<]| PHP| Fatal)|[^ :]*+(?:(?<!\d):|:(?!\d\d:\d)|$|(?<=tion|rror) [(\[])"
)
# A quick check: each line that `anywhere` matches has one of these endings or signs.
ENDINGS = ("call last):", "=<")
SIGNS = ("Exception", "Error:", "panic", "fatal error", "Warning: ")
