"""Which fault strikes where, drawn from a seed."""

from dataclasses import dataclass

from tests.chaos.points import BOUNDARIES, OPERATIONS, STAGES, STEPS

# For each kind: how often it is drawn, the steps in which it can matter, and the operations that it is aimed at.
KINDS = {
    "SIGKILL": (34, STEPS, OPERATIONS),
    "SIGSTOP": (11, STEPS, OPERATIONS),
    "source cut": (7, ("preflight", "generate"), ("source",)),
    "ledger cut": (12, STEPS, ("ledger",)),
    "server cut": (8, ("preflight", "deliver"), ("sftp",)),
    "disk full": (7, ("preflight", "generate"), OPERATIONS),
    "server full": (6, ("deliver",), ()),
    "folder lost": (6, STEPS[1:], OPERATIONS),
    "double start": (9, STEPS, OPERATIONS),
}
_STEP_WEIGHTS = {"generate": 4, "deliver": 3, "window": 2}
_STAGES_BEFORE_A_WRITE = ("file not created", "manifest not created")


@dataclass(frozen=True)
class Fault:
    kind: str
    step: str | None  # None is any: a delivery in doubt is settled in the next run's `window`
    names: tuple[str, ...]  # of the points that it may strike at
    share: float = 0  # of the step's points of those names, which pass first

    def is_due(self, point, passed, usual):
        """`passed` counts this attempt's points so far, and `usual` those of a whole step."""
        if point.name not in self.names or self.step not in (None, point.step):
            return False
        points = [(point.step, name) for name in self.names]
        return sum(passed[each] for each in points) >= int(self.share * sum(usual[each] for each in points))


def draw(random):
    [kind] = random.choices(list(KINDS), [weight for weight, *_ in KINDS.values()])
    _, steps, operations = KINDS[kind]
    if not operations:
        return Fault(kind, None, (random.choice(_STAGES_BEFORE_A_WRITE),))
    if "deliver" in steps and random.random() < 0.35:
        return Fault(kind, None, (random.choice(STAGES),))
    [step] = random.choices(steps, [_STEP_WEIGHTS.get(step, 1) for step in steps])
    return Fault(kind, step, operations, random.random())


def kills_at_boundaries():
    return [Fault("SIGKILL", step, (boundary,)) for step in STEPS for boundary in BOUNDARIES]


def kills_inside_delivery():
    return [Fault("SIGKILL", "deliver", (stage,)) for stage in STAGES]
