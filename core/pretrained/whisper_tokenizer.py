"""Whisper's byte-level tokenizer, which can write any text."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from motet.core.pretrained.sources import fetch, library, read_json
from motet.utils.distributed import gather
from motet.utils.errors import InputError
from motet.utils.files import PathLike, write_json, write_text

logger = logging.getLogger(__name__)
FILE_NAME, PROMPT_FILE = "whisper_tokens.json", "whisper_prompt.json"
START, END = "<|startoftranscript|>", "<|endoftext|>"
AUTO = "auto"
# Standard codes of languages that Whisper knows by another code, or as part of a macrolanguage.
WHISPER_CODES = {"jv": "jw", "nb": "no", "fil": "tl", "iw": "he", "cmn": "zh", "swh": "sw"}


class WhisperTokenizer:
    """A transcript is `prompt`, which names the language, then its text's ids, then `end_id`.

    `language` is a code such as "de" or "pt-BR", or an English name. One that Whisper doesn't
    know is left out of the prompt, and English-only models never have one. With "auto", a
    search puts the likeliest of `language_ids` in the prompt's second place.
    """

    _is_renamed = False

    def __init__(self, source: PathLike, language: str) -> None:
        folder = fetch(source, weights=False)
        whisper = library("transformers.models.whisper.tokenization_whisper")
        backend = whisper.WhisperTokenizer.from_pretrained(folder).backend_tokenizer
        if backend.token_to_id(START) is None:
            raise InputError(f"{source} holds no Whisper tokenizer. Name the original model.")
        name = str(language).lower()
        code = whisper.TO_LANGUAGE_CODE.get(name, name.replace("_", "-").partition("-")[0])
        self._is_renamed = code in WHISPER_CODES
        code = WHISPER_CODES.get(code, code)
        if not read_json(folder / "generation_config.json").get("is_multilingual", True):
            task = []
        elif code == AUTO:
            task = [AUTO, "<|transcribe|>"]
        elif code in whisper.LANGUAGES and backend.token_to_id(f"<|{code}|>") is not None:
            task = [f"<|{code}|>", "<|transcribe|>"]
        else:
            logger.warning(
                "Whisper doesn't know the language '%s', so its prompt names none. "
                "It may do better if you name a related language that it knows.",
                language,
            )
            task = ["<|transcribe|>"]
        self._define(backend.to_str(), [START, *task, "<|notimestamps|>"])

    def _define(self, definition: str, prompt: list[str]) -> None:
        self.definition, self._prompt = definition, prompt
        self._backend = library("tokenizers").Tokenizer.from_str(definition)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True  # A transcript's "<|en|>" stays text.
        id_of = self._backend.token_to_id
        languages = range(id_of(START) + 1, id_of("<|translate|>")) if AUTO in prompt else range(0)
        self.language_ids = list(languages)
        self.prompt: list[int] = [languages[0] if t == AUTO else int(id_of(t)) for t in prompt]
        self.end_id: int = id_of(END)
        self.no_speech_id: int | None = id_of("<|nospeech|>") or id_of("<|nocaptions|>")
        vocabulary = sorted(self._backend.get_vocab(with_added_tokens=False).items())
        self.fingerprint = hashlib.sha256(ascii([prompt, vocabulary]).encode()).hexdigest()

    @classmethod
    def load(cls, folder: PathLike) -> "WhisperTokenizer":
        tokenizer, path = cls.__new__(cls), Path(folder) / FILE_NAME
        prompt = read_json(path.with_name(PROMPT_FILE))
        try:
            tokenizer._define(path.read_text(encoding="utf-8"), prompt["tokens"])
        except InputError:
            raise
        except Exception as error:  # The library raises nothing more specific.
            raise InputError(f"Can't read a tokenizer from {path}: {error!r}.") from None
        return tokenizer

    def keep_older_prompt(self, folder: PathLike) -> None:
        """Go on with the prompt saved in `folder` if Motet 0.1 left this language out of it.

        That release didn't know the standard codes in `WHISPER_CODES`. Every rank calls this.
        """
        if self._is_renamed:
            older = [START, "<|transcribe|>", "<|notimestamps|>"]
            if older in gather(read_json(Path(folder) / PROMPT_FILE).get("tokens")):
                logger.info("The prompt names no language, as when this run began.")
                self._define(self.definition, older)

    def save(self, folder: PathLike) -> None:
        write_text(Path(folder) / FILE_NAME, self.definition)
        write_json(Path(folder) / PROMPT_FILE, {"tokens": self._prompt})

    def encode(self, text: str | None) -> list[int]:
        """Whisper learned to write a space before every word, the first included."""
        spaced = "".join(f" {word}" for word in (text or "").split())
        return self._backend.encode(spaced, add_special_tokens=False).ids

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self._backend.decode(list(map(int, ids))).split())

    def _language_of(self, id: int) -> str:
        """The code that a language's token stands for, such as "de"."""
        return self._backend.id_to_token(id).strip("<|>")

    def byte_pieces(self) -> list[bytes]:
        """The bytes of each id up to `end_id`."""
        # The vocabulary has a printable byte as itself, and the others as letters from U+0100 on.
        others = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
        table = {256 + place: byte for place, byte in enumerate(others)}
        tokens = map(self._backend.id_to_token, range(self.end_id + 1))
        return [token.translate(table).encode("latin-1") for token in tokens]

    def spans(self, ids: list[int]) -> Iterator[tuple[str, int, int]]:
        """Each run of ids that makes whole characters: its text, its start and its end."""
        start = 0
        for end in range(1, len(ids) + 1):
            text = self._backend.decode(ids[start:end])
            if end == len(ids) or not text.endswith("\N{REPLACEMENT CHARACTER}"):
                yield text, start, end
                start = end

    def __getstate__(self) -> tuple[str, list[str]]:
        return self.definition, self._prompt

    def __setstate__(self, state: tuple[str, list[str]]) -> None:
        self._define(*state)
