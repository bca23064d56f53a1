"""Writes what an export's ids stand for: `tokens.txt`, as sherpa-onnx reads it, or `labels.txt`."""

import re
from pathlib import Path
from typing import Any

from motet.core.inference.model import Model
from motet.core.text.tokenizer import WORD_START
from motet.utils.files import write_text

TOKENS, LABELS = "tokens.txt", "labels.txt"
BLANK = "<blk>"
# sherpa-onnx's transducers never write a token named <unk>, and Motet's do. The name also keeps
# an alphabet whose highest UTF-8 byte is 0xC6, such as Hausa's, from being read as byte-level BPE.
UNKNOWN = f"{WORD_START}⁇"
# Its search of whole recordings with CTC drops the first id that has one of these names.
DROPPED_BY_SHERPA = ("SIL", "</s>")


def write_vocabulary(folder: Path, model: Model, size: int, is_sherpa_ctc: bool) -> None:
    """`size` is the width of the output layer, which may have more ids than the tokenizer."""
    if "labels" in model.assets:
        labels = (" ".join(str(label).split()) for label in model.assets["labels"].labels)
        write_text(folder / LABELS, "".join(f"{label}\n" for label in labels))
    if "whisper_tokenizer" in model.assets:
        entries = list(enumerate(map(_escaped, model.assets["whisper_tokenizer"].byte_pieces())))
    elif "tokenizer" in model.assets:
        tokens = _tokens(model.assets["tokenizer"], size)
        dropped = [name for name in DROPPED_BY_SHERPA if is_sherpa_ctc and name in tokens]
        # An id that the model never gives takes the place of the real one.
        entries = [*enumerate(dropped, len(tokens)), *enumerate(tokens)]
    else:
        return
    write_text(folder / TOKENS, "".join(f"{token} {id}\n" for id, token in entries))


def _tokens(tokenizer: Any, size: int) -> list[str]:
    tokens = [re.sub(r"\s", WORD_START, piece) or UNKNOWN for piece in tokenizer.pieces]
    tokens += [UNKNOWN] * (size - len(tokens))
    tokens[tokenizer.unk_id] = UNKNOWN
    tokens[tokenizer.blank_id] = BLANK
    return tokens


def _escaped(piece: bytes) -> str:
    """Whisper's tokens may hold parts of a character, so all but plain ASCII is like <0xC3>."""
    text = re.sub(rb"[^ -~]|<", lambda byte: b"<0x%02X>" % byte[0][0], piece).decode()
    return text.replace(" ", WORD_START)
