import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsvideo.errors import UserError
from dsvideo.system.text import decode, open_text, read_small_text

PIECES = ["a.mp4", " 1", "\n", "café", "Ü", "日本語", "привет", "€", "“x”", "_-_", ";", "Öß", "😀", "\t"]


@given(
    pieces=st.lists(st.sampled_from(PIECES), max_size=30),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
)
def test_short_and_odd_texts_read_back_in_every_encoding(pieces, encoding):
    data = " ".join(pieces).encode(encoding, "ignore")
    assert decode(data) == data.decode(encoding)


def test_stray_bytes_and_marks(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(codecs.BOM_UTF8 + "é".encode() + b"\xff\nb")
    assert os.fsencode(open_text(path, ours=codecs.BOM_UTF8).read()) == "é".encode() + b"\xff\nb"
    path.write_bytes(2 * "lr: 1 # é\n".encode("utf-8-sig") + b"\x81")
    assert read_small_text(path) == 2 * "lr: 1 # é\n" + "\ufffd"


def test_a_settings_file_has_a_limit(tmp_path):
    (tmp_path / "big").write_bytes(b" " * (2**20 + 1))
    with pytest.raises(UserError, match="over 1 MiB"):
        read_small_text(tmp_path / "big")
