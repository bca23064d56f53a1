import errno
import os

import pytest

from motet.utils.ending import Ending


@pytest.mark.parametrize(("code", "advice"), [(errno.EROFS, "Fix the"), (errno.EDQUOT, "Free")])
def test_a_disk_that_refuses_is_described_without_a_traceback(code, advice):
    ending = Ending()
    ending.rank_name = "rank 1"
    text = ending.describe(OSError(code, os.strerror(code), "run/log.txt"))
    assert text.startswith(f"On rank 1: run/log.txt: {os.strerror(code)}. {advice}")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "Full"), OSError(errno.EIO, "Bad", "x")])
def test_other_system_errors_keep_their_traceback(error):
    assert Ending().describe(error).startswith("The script raised OSError.\n")
