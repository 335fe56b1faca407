"""What one fold adds: some layers' picks, and whose tokens made them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch

from moescope_hooks.counting.buckets import IGNORED


class Picks(NamedTuple):
    """One layer's choices. Each tensor is `[tokens, width]`."""

    ids: torch.Tensor
    gates: torch.Tensor | None = None
    dropped: torch.Tensor | None = None


@dataclass(slots=True)
class Run:
    """The choices of consecutive layers, alike in shape, type and device. Usually that is a whole step."""

    first_row: int
    shape: torch.Size  # [tokens, width]
    types: list[torch.dtype | None]  # of the ids, gates and dropped
    is_map: bool = False  # a column for each expert: ids cannot repeat, and a token may have no pick at all
    first_token: int = 0  # where its tokens start in the step's batch
    # What `Counter.hold` made of each layer's tensors. The last two are empty if they were not given.
    ids: list[Any] = field(default_factory=list)
    gates: list[Any] = field(default_factory=list)
    dropped: list[Any] = field(default_factory=list)

    @classmethod
    def like(cls, picks: Picks, first_row: int, is_map: bool = False, first_token: int = 0) -> Self:
        types = [None if tensor is None else tensor.dtype for tensor in picks]
        return cls(first_row, picks.ids.shape, types, is_map, first_token)

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + len(self.ids))


class Tokens(NamedTuple):
    """Whose tokens a step runs, on the device that folds them."""

    padding: torch.Tensor | None = None  # bool [tokens]
    description: torch.Tensor | None = (
        None  # a Batch's, or a single -1 - n, which says only that the phase is n
    )
    bucket: int = 0  # for tokens that are not described, not even by a phase

    def buckets(self, first_token: int, tokens: int, device: torch.device) -> torch.Tensor:
        """Int64 `[tokens]`, IGNORED for padding. It does not wait for the device."""
        buckets = torch.full((tokens,), self.bucket, device=device)
        if (description := self.description) is not None:
            place = torch.arange(first_token + 1, first_token + 1 + tokens, device=device)
            described = description[place.clamp(max=len(description) - 1)]
            header = description[0]
            buckets = buckets.where(header == -1, -1 - header)
            buckets = buckets.where(header < 0, described.where(place <= header, IGNORED))
        return buckets if self.padding is None else buckets.masked_fill_(self.padding, IGNORED)


def address_of(tensor: torch.Tensor) -> int:
    if not (address := tensor.data_ptr()):  # reading it would crash the process
        raise ValueError("a tensor to record has no memory of its own")
    return address
