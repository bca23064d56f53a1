"""A small run folder, as a training job leaves it."""

import json

import numpy as np
import soundfile


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_run(folder, lr=0.002, wers=(80.0, 12.5, 20.0), test_wer=14.0, **status):
    folder.mkdir(parents=True)
    settings = {"lr": lr, "seed": 1, "output_folder": str(folder), "saved": str(folder / "a")}
    settings["opt_class.lr"] = lr
    (folder / "hyperparams.yaml").write_text(f"lr: {lr}\nopt_class:\n    lr: !ref <lr>\n")
    environment = {"command": ["train.py"], "settings": settings, "options": {"precision": "fp32"}}
    write_lines(folder / "env.json", [environment])
    best = {"key": "WER", "value": min(wers), "epoch": wers.index(min(wers)) + 1}
    place = {"epoch": len(wers), "epochs": len(wers), "optimizer_step": 10 * len(wers)}
    write_lines(folder / "status.json", [{"state": "finished", "best": best, **place, **status}])

    metrics, timings = [], []
    for epoch, wer in enumerate(wers, 1):
        at = {"epoch": epoch, "optimizer_step": 10 * epoch}
        metrics.append({"stage": "train", **at, "loss": 3 / epoch})
        metrics.append({"stage": "valid", **at, "loss": None if epoch == 2 else 2.0, "WER": wer})
        spent = {"seconds": 8, "compute": 5, "data": 2, "communication": 0, "saving": 1}
        timings.append({"stage": "train", "epoch": epoch, "audio_seconds": 800, "lr": lr, **spent})
        timings.append({"stage": "valid", "epoch": epoch, "seconds": 2})
    if test_wer is not None:
        metrics.append({"stage": "test", **at, "loss": 0.5, "WER": test_wer})
    write_lines(folder / "metrics.jsonl", metrics)
    write_lines(folder / "timings.jsonl", timings)

    checkpoint = folder / "checkpoints/ckpt-0000-000003"
    checkpoint.mkdir(parents=True)
    (checkpoint / "weights").write_bytes(b"1234")
    meta = {**at, "end_of_epoch": True, "WER": wers[-1]}
    write_lines(
        checkpoint / "checkpoint.json", [{"meta": meta, "files": {"weights": {"bytes": 4}}}]
    )
    return folder


def write_predictions(folder, rows, rate=16000):
    """Each row is `(id, reference, hypothesis)`, and gets two seconds of a tone."""
    soundfile.write(folder / "tone.wav", 0.3 * np.sin(np.arange(2 * rate) / 5), rate)
    fields = "id", "reference", "hypothesis", "wav"
    records = [dict(zip(fields, (*row, str(folder / "tone.wav")), strict=True)) for row in rows]
    write_lines(folder / "predictions_test.jsonl", records)


def write_run_by_steps(folder, updates=1000, **status):
    """One epoch with four validations of two sets. The loss spikes once, and once is not finite."""
    best = {"key": "WER", "value": 20.0, "epoch": 1, "optimizer_step": updates}
    place = {"epoch": 1, "epochs": None, "optimizer_step": 0, "optimizer_steps": 2 * updates}
    write_run(folder, **{"best": best, **place, **status})
    noise = np.random.default_rng(0).uniform(0.9, 1.1, updates + 1).tolist()
    odd = {updates // 3: 19.0, updates // 2: None}
    steps = (
        {"optimizer_step": step, "epoch": 1}
        | {"loss": odd.get(step, (3 - 2 * step / updates) * noise[step]), "lr": step / updates}
        | {"grad_norm": noise[step - 1], **({"ctc": 2.5} if step % 2 == 0 else {})}
        for step in range(1, updates + 1)
    )
    write_lines(folder / "steps.jsonl", steps)
    speed = {"updates_per_second": 4.0, "audio_seconds_per_second": 90.0, "memory_bytes": 2e9}
    metrics, speeds = [], []
    for part in range(1, 5):
        at = {"epoch": 1, "optimizer_step": part * updates // 4}
        speeds.append({"optimizer_step": at["optimizer_step"], **speed})
        metrics.append({"stage": "train", **at, "loss": 3 / part})
        metrics.append({"stage": "valid", **at, "WER": 80 / part, "split": "clean"})
        metrics.append({"stage": "valid", **at, "WER": 96 / part, "split": "other"})
    metrics.append({"stage": "test", **at, "WER": 21.0, "split": "clean"})
    metrics.append({"stage": "test", **at, "WER": 25.0, "split": "other"})
    write_lines(folder / "metrics.jsonl", metrics)
    write_lines(folder / "speed.jsonl", speeds)
    (folder / "timings.jsonl").unlink()
    return folder
