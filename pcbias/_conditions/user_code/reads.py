"""What a user's function takes from outside its code. It is part of the function's identity."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from pcbias._conditions.user_code.files_read import File, require_unchanged
from pcbias._conditions.user_code.variables_read import Variables


@dataclass(frozen=True)
class Reads:
    files: Mapping[str, File] = field(default_factory=dict)  # By the path that the code gave.
    variables: Variables = field(default_factory=dict)  # Of the environment.
    modules: frozenset[str] = frozenset()  # Those that it imports by a computed name.
    functions: tuple[str, ...] = ()  # Hashes of the user's that it finds, as in a registry.

    def __bool__(self) -> bool:
        return bool(self.files or self.variables or self.modules or self.functions)

    def content(self) -> list[object]:
        """To hash. It is the same for a copy of the files in another folder."""
        files = sorted(self.files.items(), key=lambda item: (item[1].name, item[0]))
        return [
            [(file.name, file.digest) for _, file in files],
            sorted(item for item in self.variables.items() if item[1] is not None),
            [(name, sys.modules[name]) for name in sorted(self.modules)],
            self.functions,
        ]

    def for_workers(self) -> "Reads":
        """The part that isn't pickled with the code."""
        return Reads(self.files, self.variables)

    def check_files(self, name: str) -> None:
        require_unchanged(self.files, name)
