import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from motet.utils.errors import InputError
from motet.utils.outputs import WrittenFiles, text_output


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text="new", inputs=()):
    with text_output(Path(name), inputs) as file:
        file.write(text)


def test_a_link_stays_and_its_file_keeps_its_mode():
    Path("real").write_text("old")
    Path("real").chmod(0o600)
    Path("link").symlink_to("real")
    write("link")
    assert Path("link").is_symlink()
    assert (Path("real").read_text(), stat.S_IMODE(Path("real").stat().st_mode)) == ("new", 0o600)


def test_a_pipe_gets_the_text():
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        heard = pool.submit(Path("pipe").read_text)
        write("pipe")
    assert (heard.result(), Path("pipe").is_fifo()) == ("new", True)


def test_a_redirected_descriptor_is_appended_to():
    Path("log").write_text("old ")
    with Path("log").open("a") as log:
        write(f"/dev/fd/{log.fileno()}")
    assert Path("log").read_text() == "old new"


@pytest.mark.parametrize("source", ["data/text", "data", "linked"])
@pytest.mark.parametrize("output", ["data/text", "data/../data/text", "soft", "hard"])
def test_an_input_is_refused_under_any_name(source, output):
    for folder in "data", "linked":
        Path(folder).mkdir()
    Path("data/text").write_text("mine")
    Path("linked/loop").symlink_to(".")
    Path("linked/part").symlink_to("../data")
    Path("soft").symlink_to("data/text")
    os.link("data/text", "hard")
    with pytest.raises(InputError, match="is one of the inputs"):
        write(output, inputs=[source])
    assert Path(output).read_text() == "mine"


def test_an_earlier_output_in_an_input_folder_is_replaced_until_it_is_edited():
    for text in "first", "second":
        write("data/out.txt", text, ["data"])
    assert Path("data/out.txt").read_text() == "second"
    Path("data/out.txt").write_text("corrected")
    with pytest.raises(InputError, match="as part of data"):
        write("data/out.txt", inputs=["data"])


def test_text_never_replaces_a_binary_file():
    Path("take.wav").write_bytes(b"RIFF\0\0\0\0WAVE")
    with pytest.raises(InputError, match="is not a text file"):
        write("take.wav")


def test_only_unchanged_files_of_motets_are_replaced():
    path = Path("out/a.srt")

    def write(text, **options):
        with WrittenFiles(path.parent).writing(path, **options) as temporary:
            temporary.write_text(text)

    write("first")
    write("second")
    path.write_text("corrected")
    with pytest.raises(InputError, match="was left as it is"):
        write("third")
    assert [file.read_text() for file in path.parent.iterdir()] == ["corrected"]
    write("corrected")
    path.write_text("corrected again")
    write("forced", force=True)
    assert path.read_text() == "forced"
