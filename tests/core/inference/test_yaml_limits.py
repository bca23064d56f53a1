import pytest

from motet.core.inference import load_model
from motet.core.inference.loading import MODULES
from motet.utils.errors import InputError

GROWING = "".join(f"a{n + 1}: [!ref <a{n}>, !ref <a{n}>]\n" for n in range(40))


@pytest.mark.parametrize("trust_code", [False, True])
@pytest.mark.parametrize("lines", ["a: " + "[" * 100 + "]" * 100, "a0: 1\n" + GROWING])
def test_a_models_yaml_has_the_limits_of_a_recipe(copied, lines, trust_code):
    with (copied / MODULES).open("a") as file:
        file.write(lines)
    with pytest.raises(InputError, match="goes over the limit of"):
        load_model(copied, trust_code=trust_code)
