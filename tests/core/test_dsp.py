import runpy
import sys

import pytest

from motet.utils.errors import MotetError


def test_a_torchaudio_for_another_torch_is_explained_in_one_line(tmp_path, monkeypatch):
    (tmp_path / "torchaudio.py").write_text("import ctypes; ctypes.CDLL('libc10_absent.so')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.startswith(("torchaudio", "motet.core.dsp"))]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(MotetError, match=r"^torchaudio was built for another.*libc10_absent.*$"):
        runpy.run_module("motet.core.dsp")
