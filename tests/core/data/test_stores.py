"""Manifests, shards and audio in a real S3 server and on a web server, both on loopback."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import copytree

import pytest

from motet.core.cli import main
from motet.core.data import AudioError, read_audio, read_manifest
from motet.core.inference import load_model
from motet.utils.errors import InputError, JobError
from motet.utils.stores import objects, requests
from tests.core.data import shards
from tests.core.data.shards import heard

MODEL = Path(__file__).parents[1] / "inference/format_1"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    corpus = shards.make_corpus(root / "files")
    shards.with_webdataset(corpus, root / "tars")
    shards.as_nemo_does(corpus, root / "nemo")
    for form in "tar", "parquet":
        main(["pack", str(corpus), str(root / f"packed {form}"), "--format", form])
    return root


@pytest.fixture
def url(root, store):
    return store.bucket(root)


@pytest.fixture
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(objects, "BLOCK_BYTES", 1 << 13)
    monkeypatch.setenv("MOTET_CACHE", str(tmp_path))


def test_every_form_reads_as_it_does_from_a_disk(root, url):
    names = "files", "files/metadata.csv", "tars/", "tars/*.tar", "tars/part-{000..002}.tar", "nemo"
    for name in *names, "packed tar", "packed parquet", "packed parquet/*.parquet":
        assert heard(f"{url}/{name}") == heard(root / "files"), name
    assert heard(f"{url}/files/*.flac", ["id"]) == heard(root / "files", ["id"])
    assert heard(root / "files", data_root=f"{url}/files") == heard(root / "files")
    assert read_manifest(Path(f"{url}/files"))["wav"][0].as_py() == f"{url}/files/u000.flac"


def test_the_commands_take_urls_and_shards(root, url, tmp_path, capsys):
    def printed(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    for verb in "transcribe", "evaluate":
        local, *others = (
            printed(verb, MODEL, source).split(str(source))[-1].split()
            for source in (root / "files", root / "tars", f"{url}/tars/part-{{000..002}}.tar")
        )
        assert others == [local, local]
    wav, model = root / "files/u001.flac", load_model(MODEL)
    assert printed("transcribe", MODEL, f"{url}/files/u001.flac") == printed(
        "transcribe", MODEL, wav
    )
    with wav.open("rb") as file:
        assert model.transcribe(file) == model.transcribe(wav.read_bytes()) == model.transcribe(wav)
    assert json.loads(printed("check", f"{url}/tars/*.tar", "--json"))["utterances"] == 12
    printed("prepare", f"{url}/tars", tmp_path / "all.parquet")
    assert heard(tmp_path / "all.parquet") == heard(root / "files")


def test_a_plain_web_server_will_do(root):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)
    ) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}"
        try:
            for name in "files/metadata.csv", "files", "tars/part-{000..002}.tar", "tars/*.tar":
                assert heard(f"{url}/{name}") == heard(root / "files"), name
            signed = read_audio(f"{url}/files/u000.flac?signature=a.b")
            assert signed.equal(read_audio(root / "files/u000.flac"))
            with pytest.raises(AudioError, match=r"none\.wav doesn't exist"):
                read_audio(f"{url}/none.wav")
        finally:
            web.shutdown()


def test_transcripts_beside_loose_audio_are_not_dropped_in_silence(root, store, caplog):
    url = store.bucket()
    store.client.pipe(
        {f"{url}/a.flac": (root / "files/u000.flac").read_bytes(), f"{url}/a.txt": b"a"}
    )
    assert read_manifest(url)["id"].to_pylist() == ["a"]
    assert "without its transcripts" in caplog.text


def test_what_is_absent_is_named(url):
    with pytest.raises(InputError, match=rf"^{url}/none\.csv doesn't exist"):
        read_manifest(f"{url}/none.csv")
    with pytest.raises(AudioError, match=rf"^{url}/none\.wav doesn't exist"):
        read_audio(f"{url}/none.wav")
    with pytest.raises(AudioError, match="doesn't exist"):
        read_audio("file:///etc/hostname")  # No other scheme of fsspec's is a URL.


def test_a_block_is_fetched_once_and_the_cache_is_bounded(
    root, store, url, small_blocks, tmp_path, monkeypatch
):
    def pieces():
        return sum(path.stat().st_size for path in (tmp_path / "objects/pieces").iterdir())

    size, before = (root / "packed tar/shard-000000.tar").stat().st_size, store.bytes_sent
    with ThreadPoolExecutor(4) as pool:
        assert len(set(map(tuple, pool.map(heard, [f"{url}/packed tar"] * 4)))) == 1
    assert size < pieces() < store.bytes_sent - before < 2 * size  # With the responses' headers.

    monkeypatch.setenv("MOTET_CACHE_GB", str(size / 3 / 1e9))
    assert heard(f"{url}/packed parquet") == heard(root / "files")
    assert pieces() <= size / 3


def test_an_object_that_has_changed_is_an_error(root, store, url, small_blocks):
    objects.pin_objects()
    wavs, shard = (
        read_manifest(f"{url}/packed tar")["wav"].to_pylist(),
        "packed tar/shard-000000.tar",
    )
    read_audio(wavs[0])
    data = bytearray((root / shard).read_bytes())
    data[len(data) // 2] ^= 1
    store.client.pipe_file(f"{url}/{shard}", bytes(data))
    with pytest.raises(InputError, match=r"shard-000000\.tar has changed while") as found:
        read_audio(wavs[6])
    assert not isinstance(found.value, AudioError)


def test_outside_training_an_object_is_read_as_it_now_is(root, store, url, monkeypatch):
    monkeypatch.setattr(objects, "FRESH_SECONDS", 1e-6)
    for name in "u000.flac", "u001.flac":
        store.client.pipe_file(f"{url}/new.flac", (root / "files" / name).read_bytes())
        assert read_audio(f"{url}/new.flac").equal(read_audio(root / "files" / name))


def test_a_store_that_is_away_is_waited_for_but_not_for_ever(root, store, url, monkeypatch):
    monkeypatch.setattr(store, "is_away", True)
    threading.Timer(2, setattr, [store, "is_away", False]).start()
    assert read_audio(f"{url}/files/u000.flac").equal(read_audio(root / "files/u000.flac"))

    monkeypatch.setattr(requests, "PATIENCE_SECONDS", 0.5)
    with store.away(), pytest.raises(JobError, match=r"has not answered for 0\.5 s"):
        read_audio(f"{store.endpoint}/a.wav")


def test_a_url_inside_a_model_is_never_followed(store, url, tmp_path):
    model, before = copytree(MODEL, tmp_path / "model"), store.requests
    recipe = (model / "model.yaml").read_text()
    for line in (
        f"noise: !new:motet.core.nn.AddNoise {{source: '{url}/files'}}",
        f"more: !include:{store.endpoint}/more.yaml",
    ):
        (model / "model.yaml").write_text(f"{recipe}\n{line}\n")
        with pytest.raises(InputError, match="trust_code"):
            load_model(model)
    assert store.requests == before
