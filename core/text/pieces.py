"""Learn a SentencePiece model, and find the lines that make up for what its trainer overlooks."""

import io
from collections import Counter
from typing import Any

import sentencepiece

from motet.utils.errors import InputError

BLANK_ID, UNKNOWN_ID = 0, 1
# Not "<unk>", which transcripts hold, and which the trainer would cut out of them.
BLANK, UNKNOWN = "⟨blank⟩", "⟨unk⟩"
DEFAULT_SIZE = 256
MOST_WORDS_IN_A_COMMAND = 5
# By default a piece ends at an apostrophe, at a digit, and after 16 letters.
WHOLE_WORDS: dict[str, Any] = {
    "split_by_unicode_script": False,
    "split_by_number": False,
    "max_sentencepiece_length": 32,
}


def learn_pieces(
    lines: list[str], model_type: str, size: int, symbols: list[str], whole_words: bool = False
) -> bytes:
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type=model_type,
            vocab_size=size,
            hard_vocab_limit=False,
            user_defined_symbols=symbols,
            pad_id=BLANK_ID,
            pad_piece=BLANK,
            unk_id=UNKNOWN_ID,
            unk_piece=UNKNOWN,
            bos_id=-1,
            eos_id=-1,
            # The defaults rewrite text, drop long lines and rare letters, and vary by machine.
            normalization_rule_name="identity",
            max_sentence_length=1 << 30,
            character_coverage=1.0,
            num_threads=1,
            minloglevel=2,
            **(WHOLE_WORDS if whole_words else {}),
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"SentencePiece can't fit this text: {error}") from None
    return model.getvalue()


def lines_for_whole_words(lines: list[str]) -> list[str]:
    """For a corpus of short commands, lines that let its words become unigram pieces.

    The trainer considers a word only if it has seen different things follow it. In commands a
    word always stands in the same place, so it would be spelled out, in more tokens than a short
    clip has frames. These lines show each repeated word before a space and at a line's end.
    """
    commands = sum(
        count
        for line, count in Counter(lines).items()
        if count > 1 and line.count(" ") < MOST_WORDS_IN_A_COMMAND
    )
    if 2 * commands <= len(lines):
        return []
    words = Counter(word for line in lines for word in line.split())
    frequent = {word: count for word, count in words.most_common(DEFAULT_SIZE) if count > 1}
    # In a script without spaces, each of many sentences looks like one word.
    if 2 * sum(frequent.values()) <= words.total():
        return []
    # The letters are company for a vocabulary of one word, from which the trainer learns nothing.
    return [*(f"{word} {word}" for word in sorted(frequent)), *sorted(set("".join(frequent)))]


def lines_for_rare_letters(lines: list[str], alphabet: set[str], model: bytes) -> list[str]:
    """If `model` can't write `lines`, more lines that make each letter at least one in a million.

    The trainer sums its coverage in single precision, which is full before the rarest letters.
    """
    encode = sentencepiece.SentencePieceProcessor(model_proto=model).encode
    lacking = {letter for letter in alphabet if UNKNOWN_ID in encode(letter)}
    # A letter that occurs only within the user's symbols needs no piece.
    if not lacking or not any(UNKNOWN_ID in encode(line) for line in lines if lacking & {*line}):
        return []
    return sorted(alphabet - {" "}) * (sum(map(len, lines)) // 1_000_000 + 1)
