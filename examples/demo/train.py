"""Trains a small neural network to tell a disc from the ring around it.

It knows nothing of the forwarder. Like most training scripts it logs JSON, prints its loss and
writes TensorBoard event files. With a learning rate that is too high, it diverges and crashes.
"""

import argparse
import json
import math
import random
import time

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.api_pb2 import STATUS_SUCCESS
from tensorboard.plugins.hparams.metadata import SESSION_END_INFO_TAG, create_summary_metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData, SessionEndInfo
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

EPOCHS = 40
PRINT_EVERY = 10

Point = tuple[float, float, float]  # x, y, and 1 if it is inside the disc


class Network:
    """One hidden layer of rectified units, trained on the squared error."""

    def __init__(self, width: int, rng: random.Random) -> None:
        self.units = [[rng.gauss(0, 0.5) for _ in range(4)] for _ in range(width)]
        self.bias = 0.0

    def predict(self, x: float, y: float) -> float:
        return self.bias + sum(out * max(a * x + b * y + c, 0) for a, b, c, out in self.units)

    def learn(self, points: list[Point], rate: float) -> float:
        """One step of gradient descent. Returns the loss before it."""
        errors = [(x, y, self.predict(x, y) - label) for x, y, label in points]
        step = rate / len(points)
        for unit in self.units:
            a, b, c, out = unit
            for x, y, error in errors:
                if (hidden := a * x + b * y + c) > 0:
                    for index, slope in enumerate((out * x, out * y, out, hidden)):
                        unit[index] -= step * error * slope
        self.bias -= step * sum(error for _, _, error in errors)
        return sum(error**2 for _, _, error in errors) / len(points)

    def accuracy(self, points: list[Point]) -> float:
        return sum((self.predict(x, y) > 0.5) == label for x, y, label in points) / len(points)


def make_points(count: int, rng: random.Random) -> list[Point]:
    places = [(rng.uniform(-2, 2), rng.uniform(-2, 2)) for _ in range(count)]
    return [(x, y, float(math.hypot(x, y) < 1.6)) for x, y in places]


def log(severity: str, message: str, **fields: object) -> None:
    print(json.dumps({"severity": severity, "message": message, **fields}), flush=True)


def train(logdir: str, trial_id: str, rate: float, width: int, pause: float) -> None:
    writer = EventFileWriter(logdir)

    def write(summary: Summary, step: int = 0) -> None:
        writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
        writer.flush()

    log("DEBUG", "parsing hyperparameters", trial_id=trial_id)
    write(hparams_pb({"learning_rate": rate, "width": width}))
    rng = random.Random(1)
    points, held_out, network = make_points(200, rng), make_points(200, rng), Network(width, rng)
    for epoch in range(1, EPOCHS + 1):
        warmed_up = rate * epoch / EPOCHS
        loss = sum(network.learn(points[at : at + 50], warmed_up) for at in range(0, 200, 50)) / 4
        if not loss < 100:
            raise FloatingPointError(f"the loss has diverged, in epoch {epoch}")
        accuracy = Summary.Value(tag="val/accuracy", simple_value=network.accuracy(held_out))
        write(Summary(value=[accuracy]), epoch)
        if epoch % PRINT_EVERY == 0:
            print(f"epoch={epoch} loss={loss:.4f}", flush=True)
        time.sleep(pause)
    log("INFO", "training finished", trial_id=trial_id)
    end = HParamsPluginData(session_end_info=SessionEndInfo(status=STATUS_SUCCESS))
    ended = Summary.Value(tag=SESSION_END_INFO_TAG, metadata=create_summary_metadata(end))
    write(Summary(value=[ended]), EPOCHS)
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logdir")
    parser.add_argument("--trial-id", default="t-1")
    parser.add_argument("--learning-rate", type=float, default=0.1)
    parser.add_argument("--width", type=int, default=8)
    parser.add_argument("--pause", type=float, default=0.0, help="seconds after each epoch")
    args = parser.parse_args()
    train(args.logdir, args.trial_id, args.learning_rate, args.width, args.pause)
