"""A TCP header's options: what is there, and what is left after the targets."""

from reference import Unsettled
from reference.fields import OPTION_SIZES

END, NOP = 0, 1
MOST_BYTES = 40


def packed(options):
    return b"".join(bytes([kind, 2 + len(data)]) + data for kind, data in options)


def has_right_length(kind, data):
    return OPTION_SIZES.get(kind, len(data)) == len(data)


class Options:
    def __init__(self, segment):
        self.size = (segment[12] >> 4) * 4 - 20
        self.has_bad_offset = not 0 <= self.size <= len(segment) - 20
        self.area = b"" if self.has_bad_offset else bytes(segment[20 : 20 + self.size])
        # Each is a kind and its data. `places` says where in `area` the data starts.
        self.found, self.places = [], []
        self.has_bad_tail = False
        self.is_edited, self.must_repack, self.left_out = False, False, 0

        area, at = self.area, 0
        while at < len(area) and area[at] != END:
            if area[at] == NOP:
                at += 1
                continue
            length = area[at + 1] if at + 1 < len(area) else 0
            if not 2 <= length <= len(area) - at:
                self.has_bad_tail = True
                break
            self.found.append((area[at], area[at + 2 : at + length]))
            self.places.append(at + 2)
            at += length
        misshapen = not all(has_right_length(*option) for option in self.found)
        self.are_malformed = self.has_bad_offset or self.has_bad_tail or misshapen

    def occurrences(self, kind):
        """Of this kind, or with None of any."""
        if self.has_bad_offset and self.size > 0:
            raise Unsettled("which options are seen if the data offset is past the packet")
        return [option for option in self.found if kind in (None, option[0])]

    def values(self, kind):
        """An option of the wrong length is present, but has no value."""
        return [
            int.from_bytes(data) if kind in OPTION_SIZES else data
            for _, data in self.occurrences(kind)
            if has_right_length(kind, data)
        ]

    def edit(self, target, rule, room):
        self.is_edited = True
        self.must_repack |= self.has_bad_tail
        if target.verb == "strip":
            listed = {other.kind for other in rule.targets if other.verb == "strip"}
            self.become(
                [
                    (kind, data)
                    for kind, data in self.found
                    if None not in listed and (kind in listed) == target.negated
                ]
            )
            return
        present = self.occurrences(target.kind)
        wanted = [(k, target.value if k == target.kind else data) for k, data in self.found]
        if target.verb == "add" and not present:
            wanted.append((target.kind, target.value))
        if len(packed(wanted)) <= room:
            self.become(wanted)
        elif len(present) > 1:
            raise Unsettled("which occurrences grow if there is no room for all")
        else:
            self.left_out += 1

    def become(self, options):
        before, after = ([len(data) for _, data in each] for each in (self.found, options))
        self.must_repack |= before != after
        self.found = options

    def written(self, keep_length):
        if self.must_repack:
            area = packed(self.found)
            return area.ljust(self.size if keep_length else (len(area) + 3) // 4 * 4, b"\0")
        area = bytearray(self.area)
        for at, (_, data) in zip(self.places, self.found, strict=True):
            area[at : at + len(data)] = data
        return area
