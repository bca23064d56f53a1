"""Whisper's beam search. It finds what transformers' does, with less work.

An utterance's beams share the keys and values of its audio, and it leaves the batch when it ends.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


class Hypothesis(NamedTuple):
    """Tokens, the log-probability of each, and the sum of those."""

    ids: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    total: float = 0.0

    @property
    def score(self) -> float:
        return self.total / len(self.ids)

    def followed_by(self, id: int, total: float) -> "Hypothesis":
        return Hypothesis((*self.ids, id), (*self.log_probs, total - self.total), total)


class CachedDecoder:
    """Runs the decoder one token at a time, for several beams of each utterance."""

    def __init__(self, model: Any, encoded: Tensor) -> None:
        self.decoder, self.output = model.model.decoder, model.proj_out
        self.heads, self.length = model.config.decoder_attention_heads, 0
        attentions = [layer.encoder_attn for layer in self.decoder.layers]
        # For each layer, keys and values: [utterances, heads, frames, size].
        self.audio = [
            [self._by_head(project(encoded)).contiguous() for project in (a.k_proj, a.v_proj)]
            for a in attentions
        ]
        # Likewise [utterances, beams, tokens, width].
        self.text = [
            [keys.new_empty(keys.shape[0], 1, 0, encoded.shape[2])] * 2 for keys, _ in self.audio
        ]

    def feed(self, tokens: Tensor) -> None:
        """Append a token to each beam: `[utterances, beams]`."""
        x = self.decoder.embed_tokens(tokens) + self.decoder.embed_positions.weight[self.length]
        for layer, audio, text in zip(self.decoder.layers, self.audio, self.text, strict=True):
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)[:, :, None]
            text[:] = (
                torch.cat([text[0], own.k_proj(normed)], 2),
                torch.cat([text[1], own.v_proj(normed)], 2),
            )
            written = [self._by_head(each.flatten(0, 1)) for each in text]
            x = x + self._attend(own, normed.flatten(0, 1), *written).view(x.shape)
            x = x + self._attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), *audio)
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        self._state, self.length = x, self.length + 1

    def log_probs(self) -> Tensor:
        """Of each beam's next token."""
        return self.output(self.decoder.layer_norm(self._state)).float().log_softmax(-1)

    def keep(self, utterances: Tensor, beams: Tensor) -> None:
        """Go on with these utterances, and with a row of `beams` for each."""
        if len(utterances) < len(self.audio[0][0]):
            self.audio = [[each[utterances] for each in pair] for pair in self.audio]
        self.text = [[each[utterances[:, None], beams] for each in pair] for pair in self.text]

    def memory(self) -> Tensor:
        """The audio's keys and values as `[utterances, layers, 2, heads, frames, size]`."""
        return torch.stack([torch.stack(pair, 1) for pair in self.audio], 1)

    def step(self, tokens: Tensor, cache: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """`feed` and `log_probs` as a pure function, for an export, with one beam an utterance.

        `cache` has the text's keys and values, `[utterances, layers, 2, tokens, width]`.
        """
        other = copy.copy(self)
        other.audio = [list(layer.unbind(1)) for layer in memory.unbind(1)]
        other.text = [list(layer.split(1, 1)) for layer in cache.unbind(1)]
        other.length = cache.shape[3]
        other.feed(tokens[:, None])
        return other.log_probs()[:, 0], torch.stack([torch.cat(pair, 1) for pair in other.text], 1)

    def _attend(self, attention: Any, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        mixed = scaled_dot_product_attention(self._by_head(attention.q_proj(x)), keys, values)
        return attention.out_proj(mixed.transpose(1, 2).flatten(2))

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


def beam_search(
    decoder: CachedDecoder,
    beam_size: int,
    end_id: int,
    most_tokens: int,
    suppress_tokens: Sequence[int] = (),
    begin_suppress_tokens: Sequence[int] = (),
) -> list[Hypothesis]:
    """Each utterance's hypothesis with the best mean log-probability, after the prompt was fed.

    It ends with `end_id`, unless the prompt and it have `most_tokens`.
    """
    log_probs = decoder.log_probs()
    device, size = log_probs.device, log_probs.shape[2]
    penalty = torch.zeros(size, device=device)
    # Past the end come the languages, the tasks and the timestamps.
    penalty[end_id + 1 :] = penalty[list(suppress_tokens)] = -math.inf
    log_probs[..., list(begin_suppress_tokens)] = -math.inf
    running = {utterance: [Hypothesis()] for utterance in range(len(log_probs))}
    ended: list[list[Hypothesis]] = [[] for _ in running]
    while True:
        before = torch.tensor([[each.total for each in beams] for beams in running.values()])
        totals = (log_probs + penalty + before.to(device)[..., None]).flatten(1)
        # Twice as many, so that enough go on even if every beam ends.
        best, places = (each.tolist() for each in totals.topk(2 * beam_size))
        rows, parents, is_last = [], [], decoder.length + 1 >= most_tokens
        for row, (utterance, beams) in enumerate(list(running.items())):
            going_on, done = [], ended[utterance]
            for rank, (total, place) in enumerate(zip(best[row], places[row], strict=True)):
                beam, id = divmod(place, size)
                if id != end_id and not is_last:
                    going_on.append((beam, beams[beam].followed_by(id, total)))
                elif rank < beam_size:
                    done.append(beams[beam].followed_by(id, total))
            done[:] = sorted(done, key=lambda each: -each.score)[:beam_size]
            if is_last or (len(done) == beam_size and going_on[0][1].score <= done[-1].score):
                del running[utterance]
                continue
            rows.append(row)
            parents.append([beam for beam, _ in going_on[:beam_size]])
            running[utterance] = [each for _, each in going_on[:beam_size]]
        if not running:
            return [done[0] for done in ended]
        decoder.keep(torch.tensor(rows, device=device), torch.tensor(parents, device=device))
        last = [[each.ids[-1] for each in beams] for beams in running.values()]
        decoder.feed(torch.tensor(last, device=device))
        log_probs = decoder.log_probs()
