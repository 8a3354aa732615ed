"""A row: some rules, the frames that they get, and what those become."""

from collections import Counter
from dataclasses import dataclass, field

from reference.bench import addressed

DROPPED = None


@dataclass
class Row:
    rules: list
    # Each is a frame and what it becomes, or a frame that stays as it is.
    frames: list
    # Of each rule. None where the manual does not say.
    hits: list | None
    counters: dict = field(default_factory=dict)

    def cases(self):
        pairs = (case if isinstance(case, tuple) else (case, case) for case in self.frames)
        return [(addressed(sent), left and addressed(left)) for sent, left in pairs]

    def check(self, bench):
        bench.rules.load(self.rules)
        self.assert_counted(bench.check(self.cases()))

    def assert_counted(self, counted):
        if self.hits is None:
            counted = {name: count for name, count in counted.items() if isinstance(name, str)}
        assert dict(counted) == +Counter({**dict(enumerate(self.hits or [])), **self.counters})


def takes(match, taken, others):
    return Row([f"{match} drop"], [*((frame, DROPPED) for frame in taken), *others], [len(taken)])


def rewrites(rule, *frames, **counters):
    """One rule, which matches all the frames."""
    return Row([rule], frames, [len(frames)], counters)
