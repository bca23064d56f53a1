"""CTC's best path through the frames, with a bonus for hotwords."""

import heapq
import math

import numpy as np

from motet.core.decoding.hotwords import TOKEN_RANGE, Hotwords, Match

BEAM_SIZE = 16
TOKENS_PER_FRAME = 16
# In a silence, hypotheses never meet again. After this many frames the best one decides.
MOST_OPEN_FRAMES = 250

# All that a hypothesis's future depends on: its state in the context graph, and its last token.
Key = tuple[Match, int]


class HotwordSearch:
    """A Viterbi beam search for one utterance, which may arrive in parts.

    A path has a token for each frame. It differs from the greedy one only where a whole hotword
    gains more than it costs.
    """

    def __init__(self, hotwords: Hotwords, blank_id: int, beam_size: int = BEAM_SIZE) -> None:
        self.hotwords, self.blank_id, self.beam_size = hotwords, blank_id, beam_size
        self._scores: dict[Key, float] = {(hotwords.start, blank_id): 0.0}
        self._paths: dict[Key, tuple[int, ...]] = dict.fromkeys(self._scores, ())

    def feed(self, log_probs: np.ndarray) -> list[int]:
        """Take `[frames, tokens]`, and give the next part of the path that can no longer change."""
        settled: list[int] = []
        for frame in np.nan_to_num(log_probs):
            tokens = np.flatnonzero(frame >= frame.max() - TOKEN_RANGE)
            tokens = tokens[np.argsort(-frame[tokens], kind="stable")[:TOKENS_PER_FRAME]]
            self._advance(dict(zip(tokens.tolist(), frame[tokens].tolist(), strict=True)))
            settled += self._settle()
        return settled

    def rest(self) -> list[int]:
        """The path after all that `feed` gave, if the utterance ends here."""
        return list(self._paths[max(self._scores, key=self._final_score)])

    def _advance(self, frame: dict[int, float]) -> None:
        scores: dict[Key, float] = {}
        origins = {}
        for origin, before in self._scores.items():
            state, last = origin
            for token, log_prob in frame.items():
                is_new = token != last and token != self.blank_id
                following, bonus = self.hotwords.step(state, token) if is_new else (state, 0.0)
                key, score = (following, token), before + log_prob + bonus
                if score > scores.get(key, -math.inf):
                    scores[key], origins[key] = score, origin
        self._scores = scores
        if len(scores) > self.beam_size:
            # Hotwords that will break off must not crowd out the best text without them.
            safest = max(scores, key=self._score_without_open_match)
            kept = [*heapq.nlargest(self.beam_size, scores, scores.__getitem__), safest]
            self._scores = {key: scores[key] for key in kept}
        self._paths = {key: (*self._paths[origins[key]], key[1]) for key in self._scores}

    def _settle(self) -> tuple[int, ...]:
        """Cut off the beginning that all paths share, and return it."""
        if len(next(iter(self._paths.values()))) > MOST_OPEN_FRAMES:
            best = self._paths[max(self._scores, key=self._final_score)]
            self._paths = {key: path for key, path in self._paths.items() if path[0] == best[0]}
            self._scores = {key: self._scores[key] for key in self._paths}
        first, last = min(self._paths.values()), max(self._paths.values())
        shared = next((i for i, token in enumerate(first) if token != last[i]), len(first))
        if shared:
            self._paths = {key: path[shared:] for key, path in self._paths.items()}
        return first[:shared]

    def _score_without_open_match(self, key: Key) -> float:
        return self._scores[key] - self.hotwords.at_stake(key[0])

    def _final_score(self, key: Key) -> float:
        return self._scores[key] + self.hotwords.finish(key[0])
