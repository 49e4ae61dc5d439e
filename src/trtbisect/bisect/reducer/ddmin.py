"""Delta debugging (ddmin) over edits of any kind: all together, then in halves, down to each alone."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Generic, TypeVar

Edit = TypeVar("Edit", bound=Hashable)


@dataclass(frozen=True)
class Cursor(Generic[Edit]):
    """How far the halving has come. It names edits, not positions, so it holds after the graph changes."""

    round: Sequence[Sequence[Edit]] = field(default=(), repr=False)
    count: int = 0
    """Of the round's batches, how many have been tried."""


def batches(edits: Sequence[Edit], cursor: Cursor[Edit]) -> Iterator[tuple[Sequence[Edit], Cursor[Edit]]]:
    """Each batch to try if all before it are rejected, with the cursor from which to go on if it is not.

    A batch is always half of an earlier one, so that earlier verdicts often imply its own.
    """
    present, known = set(edits), set(chain.from_iterable(cursor.round))
    new = [edit for edit in edits if edit not in known]
    tried: list[Sequence[Edit]] = []
    waiting: list[Sequence[Edit]] = []
    for index, batch in enumerate(cursor.round):
        if kept := [edit for edit in batch if edit in present]:
            # An edit that has lost its companions has yet to be tried alone.
            (waiting if index >= cursor.count or len(kept) == 1 < len(batch) else tried).append(kept)
    is_last_round = bool(cursor.round) and all(len(batch) == 1 for batch in cursor.round)
    added = [[edit] for edit in new] if is_last_round or not new else [new]
    current = [*tried, *waiting, *added]
    start = len(tried)
    while True:
        for index in range(start, len(current)):
            yield current[index], Cursor(current, index + 1)
        if all(len(batch) == 1 for batch in current):
            return
        current, start = [half for batch in current for half in _halves(batch)], 0


def one_by_one(edits: Sequence[Edit], cursor: Cursor[Edit]) -> Iterator[tuple[Sequence[Edit], Cursor[Edit]]]:
    """For edits that are alternatives. The most promising that has not been tried always comes next."""
    tried = cursor.round[: cursor.count]
    known = set(chain.from_iterable(tried))
    current = [*tried, *([edit] for edit in edits if edit not in known)]
    for index in range(len(tried), len(current)):
        yield current[index], Cursor(current, index + 1)


def _halves(batch: Sequence[Edit]) -> list[Sequence[Edit]]:
    middle = (len(batch) + 1) // 2
    return [batch[:middle], batch[middle:]] if len(batch) > 1 else [batch]
