"""What `check` found."""

import textwrap
from dataclasses import dataclass, field

from .._model.public_paths import stored


@stored
@dataclass
class Report:
    """`problems` would spoil training; `notes` are worth knowing. Both are sentences."""

    subject: str
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        count = len(self.problems)
        lines = [f"{self.subject}: {count or 'no'} problem{'' if count == 1 else 's'} found"]
        for kind, findings in (("problem", self.problems), ("note", self.notes)):
            lines += [
                textwrap.fill(text, 100, initial_indent=f"  {kind}: ", subsequent_indent="    ") for text in findings
            ]
        return "\n".join(lines)

    __repr__ = __str__
