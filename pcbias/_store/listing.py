"""What a store's folders hold, by name and size, and the rows of its small tables."""

from pcbias._conditions.models import RECORDED
from pcbias._store import checkpoints, descriptions
from pcbias._store.files import SET_ASIDE, Damaged, Files
from pcbias._store.inventory import Row
from pcbias._store.ranges import NAME
from pcbias._store.schemas import DESCRIPTIONS


class Listing:
    """Each folder is listed once. With a `prefix`, only the files whose names start with it."""

    def __init__(self, files: Files, prefix: str = "") -> None:
        self.files, self._prefix = files, prefix
        self._sizes: dict[str, dict[str, int]] = {}
        self.foreign: list[str] = []
        self.unsound: list[str] = []  # Of the small tables.
        self.unfinished: list[str] = []  # A writer is filling them, or was when it was killed.
        # Each is written after the next, so a sweep that is running shows no gap.
        self.sizes("members")
        self.asked = self._rows("sweeps")
        self.conditions = {row["condition"]: row for row in self._rows("conditions")}
        self.datasets = {row["data_id"]: row for row in self._rows("datasets")}

        recorded = {row["condition"] for row in self.asked if not row["members"]}
        recorded |= {id for id, row in self.conditions.items() if row["model"].startswith(RECORDED)}
        # A condition that no file describes may be a recorded one, so it isn't among these.
        self.trained = {*self.conditions, *(row["condition"] for row in self.asked)} - recorded

    def sizes(self, folder: str) -> dict[str, int]:
        """Of the files that pcbias could have named."""
        if folder not in self._sizes:
            ours = self._sizes[folder] = {}
            for name, size in sorted(self.files.sizes(folder, self._prefix).items()):
                if name.startswith(".") and name.endswith((".parquet.tmp", ".bin.tmp")):
                    self.unfinished.append(f"{folder}/{name}")
                elif _is_ours(folder, name):
                    ours[name] = size
                else:
                    self.foreign.append(f"{folder}/{name}")
        return self._sizes[folder]

    def paths(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in self.sizes(folder)]

    def _rows(self, table: str) -> list[Row]:
        def read(path: str) -> list[Row] | Damaged:
            try:
                return descriptions.read_small(self.files, path).to_pylist()
            except Damaged as error:
                return error

        rows = []
        for found in self.files.each(read, self.paths(table)):
            if not isinstance(found, Damaged):
                rows += found
            elif isinstance(found, descriptions.Misplaced) and table == "sweeps":
                self.foreign.append(found.path)  # Almost any name could be a sweep's.
            else:
                self.unsound.append(found.path)
        return rows


def _is_ours(folder: str, name: str) -> bool:
    if folder in DESCRIPTIONS:
        return descriptions.is_ours(folder, name)
    pattern = checkpoints.NAME if folder == checkpoints.FOLDER else NAME
    return folder == SET_ASIDE or bool(pattern.fullmatch(name))
