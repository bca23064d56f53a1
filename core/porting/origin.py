"""Tells SpeechBrain's objects from others, without importing it."""


def class_names(value: object) -> list[str]:
    """The dotted names of an object's class and of its bases."""
    return [f"{kind.__module__}.{kind.__name__}" for kind in type(value).__mro__]


def is_speechbrains(value: object, package: str = "speechbrain") -> bool:
    """Whether the object's class, or one of its bases, is defined in this package."""
    return any(name.startswith(f"{package}.") for name in class_names(value))
