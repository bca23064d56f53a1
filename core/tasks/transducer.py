"""Speech recognition with a transducer."""

import torch

from motet.core.tasks.recognition import RecognitionBrain
from motet.utils.errors import InputError


class TransducerBrain(RecognitionBrain):
    """Its `modules` are a `predictor`, a `joiner`, perhaps a `ctc` layer, and the encoder's chain.

    The YAML may set `ctc_weight`, and for decoding `beam_size` and `max_tokens_per_frame`.
    """

    task = "transducer"

    def _check_decoding(self) -> None:
        predictor, joiner = self.modules["predictor"], self.modules["joiner"]
        if getattr(predictor, "d_model", joiner.d_model) != joiner.d_model:
            raise InputError(
                f"The joiner adds the predictor's output to its own {joiner.d_model} values, so "
                f"both need the same d_model. The predictor's is {predictor.d_model}."
            )
        if getattr(self.hparams, "ctc_weight", 0) and "ctc" not in self.modules:
            raise InputError(
                "ctc_weight needs a module named 'ctc', such as motet.core.nn.Output. "
                "Add one, or set ctc_weight to 0."
            )
        nothing = torch.zeros(0, 1, joiner.input_size, device=self.device)
        self.task_model.search(nothing, torch.zeros(0, dtype=torch.int64))
