"""Tells an engine's classes by name: they move between versions, and some are costly to import."""


def is_a(instance: object, *class_names: str) -> bool:
    return any(base.__name__ in class_names for base in type(instance).__mro__)
