LIMITS = {}


def limit_of(measure):
    return LIMITS.get(measure, "not known")
