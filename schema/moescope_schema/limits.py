"""How large a window may be, and the checks that both ends apply."""

MAX_LAYERS = 1024
MAX_LAYER_ID = 2**16 - 1
MAX_EXPERTS = 2**16 - 1
MAX_BUCKETS = 1024
MAX_CELLS = 2**22
MAX_COUNT = 2**48  # so that sums over many cells still fit 64 bits
MAX_GPU_ID = 2**32 - 1
MAX_LABEL_LENGTH = 256
MAX_PLACEMENTS = 64


def check_shape(buckets: int, layers: int, experts: int) -> None:
    check_range("the number of buckets", buckets, 0, MAX_BUCKETS)
    check_range("the number of layers", layers, 0, MAX_LAYERS)
    check_range("experts", experts, 1, MAX_EXPERTS)
    check_range("buckets x layers x experts", max(1, buckets) * layers * experts, 0, MAX_CELLS)


def check_layer_ids(layer_ids: list[int]) -> None:
    for layer in (min(layer_ids, default=0), max(layer_ids, default=0)):
        check_range("a layer index", layer, 0, MAX_LAYER_ID)
    if len(set(layer_ids)) != len(layer_ids):
        raise ValueError(f"the layer indices hold a layer twice: {layer_ids}")


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}")


def check_label(name: str, label: str) -> None:
    if not isinstance(label, str):
        raise TypeError(f"{name} must be text, not a {type(label).__name__}")
    check_range(f"the length of {name}", len(label), 0, MAX_LABEL_LENGTH)
    if not label.isprintable():  # labels are shown in terminals
        raise ValueError(f"{name} must be printable text, not {label!r}")


def as_label(text: object) -> str:
    """For text from outside, such as a client's request id, which must not cost us the window."""
    label = str(text)[:MAX_LABEL_LENGTH]
    return label if label.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in label)
