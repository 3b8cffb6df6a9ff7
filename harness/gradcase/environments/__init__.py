"""The environments that cases run in: local prefixes, containers and a user's own interpreter."""


def __getattr__(name: str) -> object:
    if name != "pinned_python":
        raise AttributeError(name)
    from gradcase.pinned import pinned_python

    return pinned_python
