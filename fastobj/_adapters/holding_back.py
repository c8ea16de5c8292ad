"""What a model says of the rows that its training held back."""

from typing import Any

from . import notes


def held_back(model: Any) -> dict[str, Any] | None:
    """What the training of a booster or an estimator held back to fit its shift, or None if it used every row.

    The keys are `rows`, held back `of` so many; the `seed` that chose them; the `rounds` that the model kept; and the
    `shift` of each output. A saved model keeps them.
    """
    return notes.read(notes.booster_of(model, "held_back")).get(notes.HELD_BACK)
