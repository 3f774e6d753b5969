"""What the window remembers, as one small JSON file."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from app.sources.address import is_address, shown_address
from engine.files import replacing

VERSION = 1
MOST_RECENT = 10


def settings_file() -> Path:
    return user_config_path("nodelens", appauthor=False) / "settings.json"


@dataclass
class Settings:
    """With no `path`, nothing is read or kept."""

    theme: str = "system"
    mirror_camera: bool = True
    show_crop: bool = True
    show_strip: bool = True
    resolution: str = "1280x720"
    geometry: str = ""
    docks: str = ""
    recent: list[str] = field(default_factory=list)
    networks: list[str] = field(default_factory=list)
    """The user's own, newest first."""
    preprocessing: dict[str, str] = field(default_factory=dict)
    """The answer given for each ONNX file."""
    setup: dict[str, Any] = field(default_factory=dict)
    path: Path | None = None

    @classmethod
    def load(cls, path: Path) -> "Settings":
        """A value that is damaged gives way to its default. A newer version's file is neither read nor replaced."""
        settings = cls(path=path)
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] > VERSION:
                return cls()
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return settings
        for name, default in asdict(cls()).items():
            value = stored.get(name)
            texts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
            if name != "path" and type(value) is type(default) and (name == "setup" or {*map(type, texts)} <= {str}):
                setattr(settings, name, value)
        return settings

    def save(self) -> None:
        """A home that is read-only or full keeps the old settings, and is no reason to trouble the user."""
        if self.path is None:
            return
        content = {"version": VERSION} | {name: value for name, value in asdict(self).items() if name != "path"}
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with replacing(self.path) as temporary:
                temporary.write_text(json.dumps(content, indent=1), encoding="utf-8")

    def remember(self, source: str) -> None:
        """Put a file, folder or stream first among the recent ones, unless its address may hold a password."""
        if not is_address(source):
            self.recent = first(str(Path(source).absolute()), self.recent)
        elif shown_address(source) == source:
            self.recent = first(source, self.recent)


def first(item: str, items: list[str]) -> list[str]:
    return [item, *(other for other in items if other != item)][:MOST_RECENT]
