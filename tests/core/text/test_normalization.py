import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motet.core.text import normalize_text

CASES = [
    (
        "en",
        "'Well-known,' he said:  it’s the 90's…yes/no",
        "well known he said it's the 90's yes no",
    ),
    ("de", "Die Stra\u00adße\u200e!", "die straße"),
    ("zh", "我用 iPhone 拍照，他：马克·吐温 说“好”。", "我用iphone拍照他马克吐温说好"),
    ("ja", "コーヒー を、ください。「ジョン・スミス」", "コーヒーをくださいジョンスミス"),
    ("th", "น้ำ เย็น\u200bมาก ๆ", "น้ำเย็นมากๆ"),
    ("km", "ខ្ញុំ\u200bទៅ ផ្សារ។", "ខ្ញុំទៅផ្សារ"),
    ("bo", "བཀྲ་ཤིས་ བདེ་ལེགས།", "བཀྲ་ཤིསབདེ་ལེགས"),
    ("ko", "안녕, 친구야!", "안녕 친구야"),
    ("az-Latn", "QIZIL İnci", "qızıl inci"),
    ("Turkish", "ISPARTA’DA", "ısparta'da"),
    (None, "İnci IS", "inci is"),
    ("el", "ΟΔΟΣ.ΣΟΦΟΣ· ναι;", "οδος σοφος ναι"),
    ("hi", "क़लम यहाँ है। क्\u200dष", "क़लम यहाँ है क्\u200dष"),
    ("ar", "كَتَـــبَ، الوَلَدُ؟", "كَتَبَ الوَلَدُ"),
    ("fa", "«می\u200cروم\u200c»", "می\u200cروم"),
    ("ml", "അവന്\u200d.", "അവന്\u200d"),
    ("ca", "Una col·lecció · d’art", "una col·lecció d'art"),
    ("sv", "EU:s råd: 10:30", "eu:s råd 10 30"),
    ("he", 'צה״ל, "ג׳ורג׳"', "צה\"ל ג'ורג'"),
    ("hy", "Ինչո՞ւ։", "ինչու"),
    (None, "ʻŌlelo Hawaiʻi", "ʻōlelo hawaiʻi"),
    ("haw", "‘Ōlelo Hawai'i", "ʻōlelo hawaiʻi"),
    (None, "O‘g‘il ko`cha", "o'g'il ko'cha"),
    ("uz", "Tog‘, togʻ va ‘sanʼat’", "tog' tog' va san'at"),
    ("vi", "Tiếng VIỆT", "tiếng việt"),
]


@pytest.mark.parametrize(("language", "written", "expected"), CASES)
def test_spelling_stays_and_the_rest_goes(language, written, expected):
    expected = unicodedata.normalize("NFC", expected)
    for text in written, unicodedata.normalize("NFD", written), expected:
        assert normalize_text(text, language) == expected
    folded = {normalize_text(text, language, fold=True) for text in (written, expected)}
    assert len(folded) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("STRASSE", "straße"),
        ("ΟΔΟΣ", "οδοσ"),
        ("ＡＢＣ１２ ｺｰﾋｰ", "abc12コーヒー"),
        ("Hawaiʻi", "Hawai‘i"),
        ("мʼясо", "м’ясо"),
        ("coŀlegi", "col·legi"),
        ("น้\u0e4dา", "น้ำ"),
    ],
)
def test_folding_merges_the_ways_to_write_a_letter(one, other):
    assert normalize_text(one, fold=True) == normalize_text(other, fold=True)


def test_folding_keeps_different_words_apart():
    words = ["well", "we'll", "ai", "ʻai", "कल", "काल", "कील", "ปา", "ป่า", "は", "ば"]
    assert len({normalize_text(word, fold=True) for word in words}) == len(words)
    assert len(normalize_text("น้ำ", fold=True)) == 3


@given(st.text("aIİoΣ1'’ʻ·:,- \u200c猫ก", max_size=12), st.sampled_from([None, "tr", "uz"]))
def test_normalizing_twice_changes_nothing(text, language):
    once = normalize_text(text, language)
    assert normalize_text(once, language) == once
