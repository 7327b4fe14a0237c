"""Build the executed course, the docs and the API reference into build/site/. Warnings fail."""

import shutil
import sys
from pathlib import Path

from sphinx.cmd.build import main

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "build" / "site-source"
CONTENTS = """
```{toctree}
:hidden:
:glob:
:caption: Course
notebooks/*
```

```{toctree}
:hidden:
:glob:
:caption: Manual
docs/*
CHANGELOG
```
"""

# The copy keeps the repository's layout, so that one link works here and on GitHub alike.
shutil.rmtree(SOURCE, ignore_errors=True)
for folder in ("docs", "notebooks"):
    shutil.copytree(
        ROOT / folder, SOURCE / folder, ignore=shutil.ignore_patterns(".*", "dalab-out")
    )
shutil.copy(ROOT / "CHANGELOG.md", SOURCE)
(SOURCE / "index.md").write_text((ROOT / "README.md").read_text("utf-8") + CONTENTS, "utf-8")
sys.exit(
    main(["-W", "-q", "-E", "-c", str(ROOT / "docs"), str(SOURCE), str(ROOT / "build" / "site")])
)
