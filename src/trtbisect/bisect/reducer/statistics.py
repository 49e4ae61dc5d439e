"""What each step of the schedule has cost and gained, for the table `passes`."""

from trtbisect.graph.graph import Graph
from trtbisect.store.run import PassRecord, RunStore


class Statistics:
    def __init__(self, store: RunStore, failure: int) -> None:
        self._store, self._failure = store, failure
        self._records: dict[str, PassRecord] = {}

    def taken(self, step: str, invalid: str | None = None) -> None:
        """`invalid` is why a candidate of the step was not built."""
        record = self._record(step)
        if invalid:
            record.invalid, record.invalid_example = record.invalid + 1, record.invalid_example or invalid

    def accepted(self, step: str, before: Graph, after: Graph) -> None:
        record = self._record(step)
        record.accepted += 1
        record.nodes_removed += before.node_count - after.node_count
        record.bytes_removed += before.file_size - after.file_size

    def save(self) -> None:
        self._store.save_passes(self._records.values(), self._failure)

    def _record(self, step: str) -> PassRecord:
        return self._records.setdefault(step, PassRecord(step))
