import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_examples_of_the_library_page(tmp_path, monkeypatch):
    shutil.copy(ROOT / "assets" / "photos" / "coffee.jpg", tmp_path)
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
    examples, names = list(re.finditer(r"```python\n(.*?)```", page, re.DOTALL)), {}
    assert len(examples) == page.count("```") // 2
    for example in examples:
        lines_before = "\n" * page.count("\n", 0, example.start(1))  # So that a failure names the page's line.
        exec(compile(lines_before + example[1], ROOT / "docs" / "library.md", "exec"), names)
