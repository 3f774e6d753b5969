"""The `nodelens` command's entry point.

Our packages have common names. Importing this module binds those names to the packages beside it, so that a user's
own `app.py` or `engine.py` is never run in their place, even if `PYTHONPATH` leads to it.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class _OwnPackages:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(Path(__file__).parent)]) if name in ("app", "engine") else None


sys.meta_path.insert(0, _OwnPackages)


def main() -> int:
    from app import cli

    return cli.main()
