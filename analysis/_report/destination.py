"""Where a command's `--out` may point."""

from pathlib import Path

from pcbias._base.errors import InputError
from pcbias._measurements._stored import built_in_tables
from pcbias._store.files import LOCK
from pcbias._store.store import Store, is_reserved
from pcbias.analysis._report.stamps import RECORD

_VERDICTS = "verdicts"


def refuse_among_tables(path: Path) -> None:
    """Refuse a path inside any store's own folders, even one that it has yet to make."""
    real = path.resolve()
    for part in (real, *real.parents):
        taken = is_reserved(part.name) or part.name in built_in_tables()
        if taken and Store.exists(str(part.parent)):
            raise InputError(
                f"--out can't be {path}, since {part.name} belongs to the store at {part.parent}. "
                "Name a place elsewhere."
            )


def scripts_folder(name: str, out: str | None, store: Store) -> Path:
    """Each script has a folder to itself, so that several can share one `--out`."""
    if out is not None and (not out or "://" in out):
        raise InputError(f"--out must be a folder on this machine, not {out!r}.")
    parent = store.local_folder(_VERDICTS) if out is None else Path(out).expanduser().absolute()
    refuse_among_tables(folder := parent / name)
    if files := [path for path in (folder, *folder.parents) if path.is_file()]:
        raise InputError(f"{files[0]} is a file. Choose another folder with --out.")
    names = {path.name for path in folder.glob("*")} - {LOCK}
    if names and RECORD not in names:
        raise InputError(
            f"{folder} holds files that this script didn't write. Choose another folder with --out."
        )
    return folder
