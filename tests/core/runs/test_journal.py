import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motet.core import Brain
from motet.core.loggers import Logger
from motet.core.runs import step_file
from motet.core.runs.journal import title_of
from motet.core.runs.reading import read_records
from motet.core.runs.step_file import StepFile
from tests.core.report.sample import write_lines

TIMING = {"seconds": 1.0, "audio_seconds": 0}


def journal_in(folder, *loggers):
    hparams = {"output_folder": str(folder), "loggers": loggers, "lr": 0.5}
    return Brain({}, None, hparams)._trainer.journal


def valid(step, **rest):
    return {"stage": "valid", "epoch": 1, "optimizer_step": step, "loss": 1.0, **rest}


def steps_in(path):
    return [record.get("optimizer_step") for record in read_records(path)]


@given(st.sets(st.integers(1, 40)), st.integers(0, 41), st.integers(0, 30), st.integers(1, 99))
def test_a_file_is_cut_after_an_update(tmp_path_factory, steps, last, torn, block):
    records = [{"optimizer_step": step, "note": "x" * step} for step in sorted(steps)]
    file = StepFile(tmp_path_factory.getbasetemp() / "steps.jsonl")
    lines = [json.dumps(record) + "\n" for record in records]
    file.path.write_text("".join(lines) + '{"optimizer_step": 1}'[:torn])
    kept = sum(step <= last for step in steps)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step_file, "BLOCK_BYTES", block)
        assert file.last() == (records[-1] if records else {})
        assert list(file.after(last)) == records[kept:]
        file.cut(last)
    assert file.path.read_text() == "".join(lines[:kept])


def test_a_resume_drops_what_followed_the_checkpoint_and_a_test_drops_nothing(tmp_path):
    write_lines(tmp_path / "timings.jsonl", [{"stage": "train", "epoch": e} for e in (1, 2)])
    history = [{"stage": "train", "epoch": 1, "optimizer_step": 1}]
    write_lines(tmp_path / "metrics.jsonl", history)
    with (journal := journal_in(tmp_path)).open(history, 1):
        for step in (2, 4):
            updates = [{"optimizer_step": each} for each in (step - 1, step)]
            journal.record_updates(updates, {"optimizer_step": step})
            for split in ("clean", "other"):
                journal.record(valid(step), TIMING, split)
        journal.sync()
    with journal_in(tmp_path).open(None):
        assert steps_in(tmp_path / "steps.jsonl") == [1, 2, 3, 4]
    with journal_in(tmp_path).open([*history, valid(2, split="clean")], 3):
        files = ("steps", "speed", "metrics", "timings")
        found = [steps_in(tmp_path / f"{name}.jsonl") for name in files]
    assert found == [[1, 2, 3], [2], [1, 2], [None, 2]]


def test_a_logger_keeps_its_run_until_training_starts_from_nothing(tmp_path):
    runs = []

    class Told(Logger):
        describe_run = runs.append

    for history, step in [([], 0), ([], 3), (None, None), ([], 0)]:
        with journal_in(tmp_path, Told()).open(history, step):
            pass
    assert runs[0].id == runs[1].id == runs[2].id != runs[3].id
    assert {"lr": 0.5, "precision": "fp32"}.items() <= runs[0].settings.items()


def test_a_logger_of_stages_alone_works_beside_one_without_a_network(tmp_path, caplog):
    calls = []

    class OfStages:
        start = log = calls.append

        def close(self):
            calls.append("close")

    class Unplugged(Logger):
        def log(self, record):
            record.clear()
            raise ConnectionError("unreachable")

    with (journal := journal_in(tmp_path, Unplugged(), OfStages())).open([], 0):
        journal.record_updates([{"optimizer_step": 1}], {"optimizer_step": 1})
        journal.record(valid(1), TIMING, None)
        journal.record(valid(2), TIMING, None)
    assert calls == [[], valid(1), valid(2), "close"]
    assert caplog.text.count("unreachable") == 1


def test_titles_name_the_set():
    places = [("valid", 2, "clean"), ("test", 2, "other"), ("test", 2, "valid"), ("test", 2, None)]
    titles = ["Epoch 2 valid clean", "Test other", "Final valid", "Test"]
    assert [title_of(*place) for place in places] == titles
