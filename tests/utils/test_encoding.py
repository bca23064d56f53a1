import pytest

from motet.utils.encoding import decode_text, default_encoding
from motet.utils.errors import InputError

TEXT = "u1 утром шёл дождь, а вечером снег\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", [TEXT, "u1 plain words\n"])
def test_unicode_is_read_without_a_warning(caplog, encoding, text):
    assert decode_text(text.encode(encoding), "a.txt") == text
    assert not caplog.text


def test_a_guess_is_stated_and_a_named_encoding_is_not(caplog):
    assert decode_text(TEXT.encode("koi8-r"), "a.txt", "koi8-r") == TEXT
    assert not caplog.text
    assert decode_text(TEXT.encode("cp1251"), "a.txt") == TEXT
    assert "a.txt was read as cp1251 (утром, шёл" in caplog.text


def test_the_default_holds_within_its_block_and_never_for_utf8():
    with default_encoding("cp1251"), default_encoding(None):
        assert decode_text(b"caf\xe9 cr\xe8me", "a.txt") == "cafй crиme"
        assert decode_text("café".encode(), "a.txt") == "café"
    assert decode_text(b"caf\xe9 cr\xe8me", "a.txt") == "café crème"


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (b"\xe9", "cp9999", "no encoding 'cp9999'"),
        (b"\xe9", "zip", "no encoding 'zip'"),
        (b"a\n\xe9", "utf-8", "a.txt, line 2 is not utf-8"),
        (TEXT.encode() + b"u2 caf\xe9", None, "line 2 is not UTF-8, though"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(32)), None, "doesn't look like text"),
    ],
)
def test_what_cannot_be_decoded_is_refused(data, encoding, message):
    with pytest.raises(InputError, match=message):
        decode_text(data, "a.txt", encoding)
