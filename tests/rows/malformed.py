"""Rows for TCP options that cannot be parsed."""

from rows.parts import MSS, NOP, SACKP, TIMESTAMP, WSCALE, mss, option, syn
from rows.row import DROPPED, Row, rewrites, takes

# Each follows a right option, and nothing can be parsed from it on.
TAILS = {
    "length 0": b"\x63\0" + SACKP,
    "length 1": b"\x63\1" + SACKP,
    "past the header": b"\x63\5" + SACKP,
    "no length": NOP * 3 + b"\x63",
}
MALFORMED = {
    **{name: syn(MSS + tail) for name, tail in TAILS.items()},
    **{f"kind {kind} of length 5": syn(MSS + option(kind, b"abc")) for kind in (2, 3, 4, 8)},
    "data offset 4": syn(MSS, dataofs=4),
    "data offset past the packet": syn(MSS, dataofs=15),
}
OPTION_TESTS = ["tcp-opt-mss", "! tcp-opt-mss", "tcp-opt-wscale > 3", "tcp-opt 77", "! tcp-opt"]
MALFORMED_OPTIONS = {
    **{
        f"{name} is dropped": Row(
            [f"{test} {verdict}" for verdict in ("drop", "accept") for test in OPTION_TESTS]
            + ["tcp-opt-mss tcp-dport 1 drop"],
            [(frame, DROPPED)],
            [1] * len(OPTION_TESTS),
        )
        for name, frame in MALFORMED.items()
    },
    "other tests ignore them": takes("tcp-dport 1", [], list(MALFORMED.values())),
    "other targets keep them": Row(
        ["tcp-opt-mss 1460 mod tcp-win 1", "tcp-opt-sackp mod tcp-win 2"],
        [(syn(MSS + tail), syn(MSS + tail, window=1)) for tail in TAILS.values()],
        [len(TAILS), 0],
    ),
    "a wrong data offset keeps targets off options and payload": rewrites(
        "all strip all add tcp-opt-sackp mod tcp-payload x00 mod tcp-win 1",
        *((syn(MSS, dataofs=n), syn(MSS, dataofs=n, window=1)) for n in (4, 15)),
    ),
    "an option of the wrong length has no value": Row(
        ["tcp-opt-mss != 7 mod tcp-win 1", "tcp-opt-mss mod tcp-opt-mss 1460"],
        [(syn(option(2, b"\5") + SACKP), syn(MSS + SACKP))],
        [0, 1],
    ),
    "an option of the wrong length grows": rewrites(
        "all mod tcp-opt-wscale 7", (syn(TIMESTAMP + option(3)), syn(TIMESTAMP + WSCALE))
    ),
    "a wrong length can be skipped": rewrites(
        "tcp-opt-sackp mod tcp-win 1",
        (syn(option(2, b"\5") + SACKP), syn(option(2, b"\5") + SACKP, window=1)),
    ),
    **{
        f"{target} removes them": rewrites(
            f"all {target}", *((syn(MSS + tail), syn(left)) for tail in TAILS.values())
        )
        for target, left in {
            "strip tcp-opt-wscale": MSS,
            "mod tcp-opt-mss 536": mss(536),
            "add tcp-opt-wscale 7": MSS + WSCALE,
        }.items()
    },
}
