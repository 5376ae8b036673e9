"""A real Ray Tune experiment, run by Ray's own Python: ray_experiment.py STORAGE NAME TEMP.

`whole` ends by itself, and writes Ray's view of each trial to STORAGE/../ray_view.json.
`endless` runs until it is killed; run again, it is restored and ends.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import ray
from ray import tune

storage, name, temp = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
restoring = tune.Tuner.can_restore(str(storage / name))


def train(config):
    mode, first = config["mode"], 1
    if checkpoint := tune.get_checkpoint():
        first = int(Path(checkpoint.path, "step").read_text()) + 1
    for step in range(first, 10_000 if mode == "endless" and not restoring else 7):
        time.sleep(0.7)
        if step == 4 and (mode == "broken" or (mode == "retried" and first == 1)):
            raise ValueError(f"{mode} at step {step}")
        loss = np.float32("nan") if mode == "nan" and step > 4 else config["opt"]["lr"] / step
        saved = None
        if mode == "retried":
            folder = Path(temp, f"checkpoint-{step}")
            folder.mkdir(exist_ok=True)
            (folder / "step").write_text(str(step))
            saved = tune.Checkpoint.from_directory(str(folder))
        tune.report({"loss": loss, "val": {"acc": step / 10}, "phase": "train"}, checkpoint=saved)


ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=temp)
modes = ["endless"] if name == "endless" else ["ok", "retried", "broken", "nan", "stopped"]
tuner = tune.Tuner(
    train,
    param_space={"mode": tune.grid_search(modes), "opt": {"lr": tune.uniform(0.1, 0.9)}},
    tune_config=tune.TuneConfig(metric="val/acc", mode="max"),
    run_config=tune.RunConfig(
        name=name,
        storage_path=str(storage),
        failure_config=tune.FailureConfig(max_failures=1),
        stop=lambda _, result: (
            result["config"]["mode"] == "stopped" and result["training_iteration"] == 2
        ),
        verbose=0,
    ),
)
results = (tune.Tuner.restore(str(storage / name), train) if restoring else tuner).fit()
view = {
    trial.trial_id: {
        "status": trial.status,
        "params": {"mode": trial.config["mode"], "opt/lr": trial.config["opt"]["lr"]},
        "loss": float(trial.last_result["loss"]),
        "val/acc": trial.last_result["val"]["acc"],
    }
    for trial in tune.ExperimentAnalysis(results.experiment_path).trials
}
(storage.parent / "ray_view.json").write_text(json.dumps(view))
