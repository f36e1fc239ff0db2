import pytest

from pyg_gauge.readers.text import decode

TEXTS = ["", "é", "âcre\n", "éàüÉÈ,ÂÊ\n", "1.2 Å ±µ° € “x”\n", "[C@@H]#[N+]=%$!\n", "Größe\nÖl"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_short_texts(encoding, end):
    assert [decode(text.replace("\n", end).encode(encoding)) for text in TEXTS] == TEXTS


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_only_accent_comes_late(encoding):
    text = "v 0 0 0\n" * 300_000 + "# café\n"
    assert decode(text.encode(encoding)) == text


def test_binary_data_is_refused():
    with pytest.raises(ValueError, match="not text"):
        decode(bytes(range(256)))
