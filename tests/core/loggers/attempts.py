"""Starts of a made-up run, which tell a logger what a job would."""

from motet.core.loggers import LoggedRun
from motet.core.runs.step_file import SPEED, STEPS, StepFile


def update(step):
    return {"optimizer_step": step, "epoch": 1, "loss": 64.0 - step, "grad_norm": None}


def validation(step):
    place = {"stage": "valid", "epoch": 1, "optimizer_step": step}
    return {**place, "WER (%)": 100.0 - step, "split": "train"}


def begin(logger, folder, step, id="first", **settings):
    """Resume after that update. Every fourth one is followed by a validation."""
    updates, speeds = StepFile(folder / STEPS), StepFile(folder / SPEED)
    updates.cut(step)
    logger.describe_run(LoggedRun(id, folder, settings, step, updates.after, speeds.after))
    logger.start([validation(each) for each in range(4, step + 1, 4)])
    return logger


def train(logger, folder, first, last):
    for step in range(first, last + 1):
        StepFile(folder / STEPS).append([update(step)])
        logger.log_updates([update(step)], None)
        if step % 4 == 0:
            logger.log(validation(step))


def unbroken(last, wer="WER (%)"):
    return {
        "loss/update": [(step, 64.0 - step) for step in range(1, last + 1)],
        f"{wer}/valid_train": [(step, 100.0 - step) for step in range(4, last + 1, 4)],
    }
