"""Compares what the release gave with what today's code gives, which may only add to it."""


def lost(old, new, path=""):
    """Each place where ``new`` lacks a key of ``old``, or has another value."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from lost(value, new[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, both in enumerate(zip(old, new, strict=True)):
            yield from lost(*both, f"{path}/{number}")
    elif old != new:
        yield f"{path} was {old!r:.300}, and is {new!r:.300}"


def keys(document, path=""):
    """The path of each key in a JSON document."""
    if isinstance(document, list):
        return {key for one in document for key in keys(one, path)}
    if not isinstance(document, dict):
        return set()
    inner = (keys(value, f"{path}/{key}") | {f"{path}/{key}"} for key, value in document.items())
    return set().union(*inner)
