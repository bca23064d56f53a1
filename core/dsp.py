"""What Motet takes from torchaudio, whose import fails obscurely beside the wrong torch."""

import torch

from motet.utils.errors import MotetError

try:
    from torchaudio.functional import forced_align as forced_align
    from torchaudio.functional import melscale_fbanks as melscale_fbanks
    from torchaudio.transforms import Resample as Resample
except (OSError, RuntimeError) as error:
    raise MotetError(
        f"torchaudio was built for another torch than {torch.__version__}, as PyPI's CUDA build is "
        "beside a CPU-only torch. Install both from one index: "
        f"pip install --force-reinstall torch torchaudio ({str(error).splitlines()[0]})"
    ) from None
