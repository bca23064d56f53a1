"""A language model for Flashlight's decoder that adds the bonus of hotwords to another's scores."""

from collections.abc import Collection, Mapping
from typing import Any

from motet.core.decoding.hotwords import Hotwords

# The least decimal log-probability of a hotword. KenLM gives -100 if its file has no <unk>.
LEAST_SCORE = -7.0


def with_hotwords(
    model: Any,
    spellings: Mapping[str, list[int]],
    added: Collection[str],
    hotwords: Hotwords,
    scale: float,
) -> Any:
    """`model` scores the words of `spellings` by number, and may not know the `added` ones.

    The decoder multiplies the result's scores by `scale`, so the bonus is divided by it.
    """
    from flashlight.lib.text.decoder import LM, LMState

    words = list(spellings)

    class BiasedModel(LM):
        def start(self, start_with_nothing: bool) -> Any:
            state = LMState()
            self.parts = {state: (model.start(start_with_nothing), hotwords.start)}
            return state

        def score(self, state: Any, number: int) -> tuple[Any, float]:
            context, match = self.parts[state]
            context, score = model.score(context, number)
            match, bonus = hotwords.step_word(match, spellings[words[number]])
            following = state.child(number)
            self.parts[following] = context, match
            if words[number] in added:
                score = max(score, LEAST_SCORE)
            return following, score + bonus / scale

        def finish(self, state: Any) -> tuple[Any, float]:
            context, match = self.parts[state]
            return state.child(-1), model.finish(context)[1] + hotwords.finish(match) / scale

    return BiasedModel()
