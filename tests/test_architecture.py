import re

from helpers import ROOT

PACKAGE = ROOT / "survbind"


def test_imports_point_down_the_list_in_the_architecture():
    table = (ROOT / "docs/architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| (`\w+`(?:, `\w+`)*) \|", table, re.M)
    depth = {name: row for row, names in enumerate(rows) for name in re.findall(r"\w+", names)}
    upward = [
        f"{file.name} imports {imported}"
        for file in PACKAGE.glob("*/**/*.py")
        for imported in re.findall(r"^ *from survbind\.(\w+)", file.read_text("utf-8"), re.M)
        if depth.get(imported, len(rows)) < depth[file.relative_to(PACKAGE).parts[0]]
    ]
    assert not upward
