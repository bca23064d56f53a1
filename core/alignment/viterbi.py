"""The best path through a block: CTC's states, and a gap at each boundary between words.

In a gap the path passes over speech that the text omits, and moves on to any later gap, which
leaves the words between unspoken. Scores are in nats, against each frame's likeliest unit.
"""

from typing import NamedTuple

import numpy as np

from motet.core.alignment.spelling import BLANK, WILDCARD

# A path has 2i in a frame of unit i, 2i + 1 in the blank after it, and else one of these.
LEADING_BLANK, GAP = -1, -2
# The most that a misheard unit costs, however sure the model is of another.
MISHEARD = 8.0
# For each unit in a gap: one that was heard and not written, and one that was written only.
OMITTED, UNSPOKEN = 2.0, 2.0
# For entering or leaving a gap.
GAP_IN_SENTENCE, GAP_BETWEEN_SENTENCES = 10.0, 3.0
# For each second of blanks inside a word, so that no word takes a letter from across a pause.
WAITING = 2.0


class Targets(NamedTuple):
    """A block's units, the number before each boundary of words, and which end a sentence."""

    units: np.ndarray
    boundaries: np.ndarray
    ends_sentence: np.ndarray


class FrameScores(NamedTuple):
    """Log-probabilities of `units`, as `Emissions.read` gives them, and each frame's length.

    `shares` is the part of a heard unit that each frame holds, which is 0 for a blank.
    """

    log_probs: np.ndarray
    units: np.ndarray
    shares: np.ndarray
    seconds: np.ndarray


def best_path(targets: Targets, frame_scores: FrameScores) -> np.ndarray:
    trellis = _Trellis(targets, frame_scores)
    trellis.fill()
    return trellis.trace()


class _Trellis:
    """Each state's score, before the first frame and after each.

    Unit 0 stands for what came before the block. The gaps' scores include what skipping to them
    from the start would cost, so that a running maximum moves between them.
    """

    def __init__(self, targets: Targets, frame_scores: FrameScores) -> None:
        units = np.concatenate([[BLANK], targets.units])
        self.lasts = targets.boundaries  # The unit before each gap.
        gap_penalty = np.where(targets.ends_sentence, GAP_BETWEEN_SENTENCES, GAP_IN_SENTENCE)
        self.enter = (UNSPOKEN * self.lasts - gap_penalty).astype(np.float32)
        self.leave = (-UNSPOKEN * self.lasts - gap_penalty).astype(np.float32)
        # CTC needs a blank between two of the same.
        self.follow = np.where(units[1:] == units[:-1], -np.inf, 0).astype(np.float32)

        log_probs, shares = (
            np.pad(frame_scores.log_probs, [(1, 0), (0, 0)]),
            _column(frame_scores.shares),
        )
        scores = MISHEARD * np.tanh((log_probs[:, :-1] - log_probs[:, -1:]) / MISHEARD)
        blank = scores[:, [BLANK]] * shares
        anything = np.maximum(blank, -OMITTED * shares)
        scores[:, [WILDCARD]] = np.where(shares > 0, anything, -MISHEARD)
        # A blank costs its share of the unit that it hides, but the whole where it doubles one.
        is_double = np.append(units[1:] == units[:-1], False) & (units != BLANK)
        self.blanks = np.where(is_double, scores[:, [BLANK]], blank)
        self.blanks[:, units == WILDCARD] = anything
        scores[:, [BLANK]] = blank
        self.units = scores.take(frame_scores.units.searchsorted(units), axis=1)
        is_inner = np.ones(len(units), np.float32)
        is_inner[self.lasts] = 0
        self.blanks -= WAITING * _column(frame_scores.seconds) * is_inner
        self.gaps = anything.repeat(len(self.lasts), axis=1)
        self.units[0] = self.units[:, 0] = self.gaps[0] = self.blanks[0] = -np.inf
        self.blanks[0, 0] = 0

    def fill(self) -> None:
        rows = zip(self.units, self.blanks, self.gaps, strict=True)
        firsts, leave = self.lasts[:-1], self.leave[:-1]
        unit, blank, gap = next(rows)
        for next_unit, next_blank, next_gap in rows:
            done = np.maximum(unit, blank)
            passed = np.maximum.accumulate(np.maximum(gap, done[self.lasts] + self.enter))
            arriving = np.maximum(blank[:-1], unit[:-1] + self.follow)
            arriving[firsts] = np.maximum(arriving[firsts], passed[:-1] + leave)
            next_unit[1:] += np.maximum(unit[1:], arriving)
            next_blank += done
            next_gap += passed
            unit, blank, gap = next_unit, next_blank, next_gap

    def trace(self) -> np.ndarray:
        """Follow the best path back. A state is numbered as in a path, or is `~gap`."""
        gap_after = {last: gap for gap, last in enumerate(self.lasts.tolist())}
        path = np.empty(row := len(self.units) - 1, np.int32)
        last_gap = len(self.lasts) - 1
        options = [self._done(row, self.lasts[-1]), self._passed(row, last_gap, self.leave[-1])]
        while row:
            _, state = max(options, key=lambda option: option[0])
            row, unit = row - 1, state // 2
            path[row] = GAP if state < 0 else max(state - 2, LEADING_BLANK)
            if state < 0:
                options = [self._passed(row, ~state)]
            elif state % 2:
                options = [self._done(row, unit)]
            else:
                options = [
                    (self.units[row, unit], state),
                    (self.blanks[row, unit - 1], state - 1),
                    (self.units[row, unit - 1] + self.follow[unit - 1], state - 2),
                ]
                if (gap := gap_after.get(unit - 1)) is not None:
                    options.append(self._passed(row, gap, self.leave[gap]))
        return path

    def _done(self, row: int, unit: int) -> tuple[float, int]:
        """The better of a unit and the blank after it."""
        return max((self.units[row, unit], 2 * unit), (self.blanks[row, unit], 2 * unit + 1))

    def _passed(self, row: int, gap: int, bonus: float = 0.0) -> tuple[float, int]:
        """The best state from which this gap can be reached."""
        lasts = self.lasts[: gap + 1]
        entered = (
            np.maximum(self.units[row, lasts], self.blanks[row, lasts]) + self.enter[: gap + 1]
        )
        inside, outside = int(self.gaps[row, : gap + 1].argmax()), entered.argmax()
        if self.gaps[row, inside] > entered[outside]:
            return self.gaps[row, inside] + bonus, ~inside
        return entered[outside] + bonus, self._done(row, lasts[outside])[1]


def _column(values: np.ndarray) -> np.ndarray:
    """A value for each frame, as a column of the trellis."""
    return np.pad(values.astype(np.float32), (1, 0))[:, None]
