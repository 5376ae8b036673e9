# yaml-language-server: $schema=schema.json
# A workstation: follows the training runs under ./runs, and remembers where it was.
state_dir: out/state

metrics:
  names: [loss, accuracy, "val_*"]   # taken from text lines; event files give all of theirs

sources:
  events: {type: tfevents, path: runs}
  output: {type: file, path: "runs/**/*.log"}

sinks:
  console: {type: stdout, min_severity: WARNING}
  logs: {type: file, path: out/logs.jsonl}
  samples: {type: file, path: out/metrics.jsonl, stream: metrics}
