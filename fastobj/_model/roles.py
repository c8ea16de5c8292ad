"""What each of a label's several outputs is for."""

from collections.abc import Sequence
from enum import Enum

# The factor on the gradient of a spread or a shape.
# At full pace it shrinks to the training residuals before the centre is learnt.
SLOW = 0.25


class Role(Enum):
    # With the identity link, it is compared with the data.
    LOCATION = "location"
    # With the identity link, it must stay positive, as a width does.
    SIZE = "size"
    # A logarithm or a logit that rises or falls with the label, as that of a mean does.
    LEVEL = "level"
    # A logarithm that rows on both sides of the usual label pull one way.
    SPREAD = "spread"
    SHAPE = "shape"

    @property
    def has_units(self) -> bool:
        return self in (Role.LOCATION, Role.SIZE)

    @property
    def follows_labels(self) -> bool:
        return self in (Role.LOCATION, Role.LEVEL)


def paces_of(roles: Sequence[Role], spreads: Sequence[int]) -> list[float]:
    is_slow = [bool(spreads) and (output in spreads or not role.follows_labels) for output, role in enumerate(roles)]
    return [SLOW if slow else 1.0 for slow in is_slow]
