"""What the server remembers of each flow while it runs: unsaved edits, and the answers of previews."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from rowcall.errors import UsageError
from rowcall.ui.draft import Draft
from rowcall.ui.folder import inside
from rowcall.ui.trials import Trials


@dataclass
class OpenFlow:
    draft: Draft
    trials: Trials


class Workspace:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._flows: dict[Path, OpenFlow] = {}

    def open(self, name: str) -> OpenFlow:
        """Each tab gets a draft of its own, which goes on from any unsaved edits of the tab before."""
        path = inside(name)
        if path.suffix not in (".yaml", ".yml"):
            raise UsageError(f"{name} is not a flow file: its name does not end in .yaml")
        known = self._flows.get(path)
        if known and known.draft.unsaved:
            draft = known.draft.fork()
        else:
            draft = Draft(path, path.relative_to(Path.cwd().resolve()).as_posix())
        trials = known.trials if known else Trials(path, Path(tempfile.mkdtemp(dir=self._scratch)))
        self._flows[path] = OpenFlow(draft, trials)
        return self._flows[path]

    def unsaved(self, name: str) -> bool:
        known = self._flows.get(inside(name))
        return bool(known and known.draft.unsaved)
