"""The script behind a function target."""

import pickle
import sys
from pathlib import Path

from tests.harness.inside import note

if __name__ == "__main__":
    function, args = pickle.loads(Path(sys.argv[1]).read_bytes())
    note("result", function(*args))
