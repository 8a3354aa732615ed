"""Checks many named cases of the firewall at once."""

from harness.firewall import (
    exchange,
)

DROPPED = None


def check(twins, cases):
    """`cases` gives names to (packets, their path, the port that they leave by)."""

    def attempt(chosen):
        packets, paths, ports = [], [], []
        for some, path, port in chosen:
            packets += some
            paths += [path] * len(some)
            ports += [] if port is DROPPED else [port] * len(some)
        outcome, taken = twins.paths_of(lambda: exchange(twins, packets))
        assert taken == {path: paths.count(path) for path in paths}
        assert outcome.ports() == sorted(ports)

    def failure(chosen):
        try:
            attempt(chosen)
        except AssertionError as error:
            return str(error).splitlines()[0]
        return None

    # Cases with one outcome go together, which is quick. Only a failure needs them apart.
    failures = {}
    for outcome in dict.fromkeys(case[1:] for case in cases.values()):
        alike = {name: case for name, case in cases.items() if case[1:] == outcome}
        if together := failure(alike.values()):
            apart = {name: why for name, case in alike.items() if (why := failure([case]))}
            failures |= apart or {str(outcome): together}
    assert not failures, "\n".join(f"{name}: {why}" for name, why in failures.items())
