"""What each of a label's several outputs is for."""

from enum import Enum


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
