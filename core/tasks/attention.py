"""Speech recognition with an attention decoder."""

from motet.core.tasks.recognition import RecognitionBrain


class AttentionBrain(RecognitionBrain):
    """Trains an encoder with two modules over it: `ctc`, and a `TransformerDecoder` as `decoder`.

    The other `modules` run in order, from the waveform to the encoder's frames.
    """

    task = "attention"
