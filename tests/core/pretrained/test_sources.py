import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import transformers
from huggingface_hub import constants

from motet.core import load_model
from motet.core.pretrained import Alphabet, Wav2Vec2
from motet.core.pretrained.sources import fetch
from motet.utils.errors import InputError
from tests.core.inference.tones import export_tones, say


def test_a_hub_name_is_found_in_the_cache_without_a_network(wav2vec2, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository, commit = tmp_path / "models--owner--tiny", "0" * 40
    snapshot = shutil.copytree(wav2vec2, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/v2").write_text(commit)
    assert fetch("owner/tiny@v2") == snapshot
    with pytest.raises(InputError, match="no folder owner/tiny, and the hub gave no model"):
        fetch("owner/tiny")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that a hub on loopback serves as any model, file by file and with no listing."""

    class Files(BaseHTTPRequestHandler):
        def do_GET(self):
            path = tmp_path / "served" / self.path.partition("/resolve/main/")[2]
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "1" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            self.wfile.write(content * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield tmp_path / "served"
        server.shutdown()


@pytest.mark.parametrize("shard_size", ["1GB", "10KB"])
def test_a_mirror_needs_no_listing(wav2vec2, mirror, shard_size):
    original = transformers.AutoModelForCTC.from_pretrained(wav2vec2)
    original.save_pretrained(mirror, max_shard_size=shard_size)
    shutil.copy(wav2vec2 / "vocab.json", mirror)
    assert len(Alphabet("owner/tiny")) == 32
    assert load_model("owner/tiny").modules.wav2vec2.head[1].weight.equal(original.lm_head.weight)
    assert Wav2Vec2("owner/tiny", head=True).head[1].weight.equal(original.lm_head.weight)


def test_a_motet_model_needs_no_listing_either(mirror, tmp_path):
    export_tones(tmp_path, mirror)
    assert load_model("owner/tones").transcribe(say("do re")[0]) == "do re"


def test_a_saved_processor_decides_whether_audio_is_normalized(wav2vec2, tmp_path):
    source = shutil.copytree(wav2vec2, tmp_path / "source")
    transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(do_normalize=False),
        transformers.Wav2Vec2CTCTokenizer(source / "vocab.json"),
    ).save_pretrained(source)
    assert (Wav2Vec2(source).normalize, Wav2Vec2(wav2vec2).normalize) == (False, True)


def test_a_run_as_the_source_points_to_init_from(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match="--init_from"):
        fetch(tmp_path)
