//! From a rule's matches to tests of words and options, all of which must hold.

use super::words::{Bits, Span, Test};
use super::{Interfaces, blob};
use crate::abi;
use crate::language::{Condition, Field, Kind, Match, Range, Subject, TcpOption, Value, Version};

#[derive(Default)]
pub struct Conditions {
    /// Checked, but not hashed: rules that differ only in these share a table.
    pub facts: Option<Bits>,
    pub fixed: Vec<Bits>,
    pub spans: Vec<Span>,
    /// One test of each must hold.
    pub clauses: Vec<Vec<Test>>,
    pub options: Vec<OptionTest>,
    pub needs: u32,
}

pub struct OptionTest {
    pub check: abi::box_check,
    pub rest: Option<abi::box_blob>,
    /// What an option that passes has for data, where that can be hashed.
    data: Option<Span>,
}

/// The values that pass, or those that fail.
enum Values {
    Inside(Range),
    Outside(Range),
}

const NOTHING: Range = Range { low: 1, high: 0 };

impl Values {
    fn of(condition: Condition, value: &Value, most: u128) -> Self {
        let (low, high) = match *value {
            Value::Prefix(address, length) => (address, address | most >> length),
            Value::Number(number) => (number, number),
            _ => (0, most),
        };
        let (from, up_to) = (Range { low, high: most }, Range { low: 0, high });
        match condition {
            Condition::Equal => Self::Inside(Range { low, high }),
            Condition::Unequal => Self::Inside(Range { low, high }).opposite(most),
            Condition::AtLeast => Self::Inside(from),
            Condition::Less => Self::Inside(from).opposite(most),
            Condition::AtMost => Self::Inside(up_to),
            Condition::Greater => Self::Inside(up_to).opposite(most),
        }
    }

    fn opposite(self, most: u128) -> Self {
        match self {
            Self::Outside(range) => Self::Inside(range),
            Self::Inside(range) => match (range.low, range.high) {
                (low, high) if low > high => Self::Inside(Range { low: 0, high: most }),
                (0, high) if high == most => Self::Inside(NOTHING),
                (0, high) => Self::Inside(Range { low: high + 1, high: most }),
                (low, high) if high == most => Self::Inside(Range { low: 0, high: low - 1 }),
                _ => Self::Outside(range),
            },
        }
    }
}

/// The bits of `field` that the addresses of a prefix, or a single value, have in common.
pub fn bits_of(field: &Field, range: Range) -> impl Iterator<Item = Bits> {
    let (word, shift) = field.place();
    let mask = field.most() & !(range.low ^ range.high);
    let halves = if field.width > 64 { &[64, 0][..] } else { &[0] };
    let half = move |(word, &down)| Bits {
        word,
        mask: ((mask >> down) as u64) << shift,
        value: ((range.low >> down) as u64) << shift,
    };
    (word..).zip(halves).map(half).filter(|bits| bits.mask != 0)
}

impl Conditions {
    pub fn of<'a>(
        matches: impl Iterator<Item = &'a Match>,
        version: Version,
        interfaces: &Interfaces,
    ) -> Self {
        let mut all = Self::default();
        // Those on one subject are joined, so that a range with two ends is indexed as one.
        let mut ranges: Vec<(Subject, Range)> = Vec::new();
        for test in matches {
            let range = match test.subject {
                Subject::Field(field)
                    if field.kind == Kind::EtherType && version != Version::Other =>
                {
                    None
                }
                Subject::Field(field) => all.add_field(field, test, interfaces),
                Subject::Option(option) if !option.is_padding() => all.add_option(option, test),
                subject => {
                    let fact = match subject {
                        Subject::Option(TcpOption(0)) => abi::FACT_END_OPTION,
                        Subject::Option(_) => abi::FACT_NOP_OPTION,
                        _ => abi::FACT_OPTION,
                    };
                    all.needs |= abi::NEED_OPTIONS;
                    all.fix(Bits::of_facts(fact, if test.is_negated { 0 } else { fact }));
                    None
                }
            };
            let Some(range) = range else { continue };
            match ranges.iter_mut().find(|(subject, _)| *subject == test.subject) {
                Some((_, known)) => {
                    *known =
                        Range { low: known.low.max(range.low), high: known.high.min(range.high) }
                }
                None => ranges.push((test.subject, range)),
            }
        }
        for (subject, range) in ranges {
            match subject {
                _ if range.low > range.high => all.clauses.push(vec![Test::NEVER]),
                Subject::Field(field) => all.add_range(field, range),
                Subject::Option(option) => {
                    all.options.push(numeric_option(option, Values::Inside(range)))
                }
                Subject::AnyOption => {}
            }
        }
        all
    }

    pub fn require_facts(&mut self, mask: u32, value: u32) {
        self.facts = (mask != 0).then(|| Bits::of_facts(mask, value));
    }

    pub fn fix(&mut self, bits: Bits) {
        match self.fixed.iter_mut().find(|known| known.word == bits.word) {
            Some(known) if (known.value ^ bits.value) & known.mask & bits.mask != 0 => {
                self.clauses.push(vec![Test::NEVER]);
            }
            Some(known) => {
                (known.mask, known.value) = (known.mask | bits.mask, known.value | bits.value)
            }
            None => self.fixed.push(bits),
        }
    }

    /// Returns a range that is still to be added.
    fn add_field(&mut self, field: &Field, test: &Match, interfaces: &Interfaces) -> Option<Range> {
        let (word, shift) = field.place();
        let value = test.test.as_ref().map(|(_, value)| value);
        let implied = match field.kind {
            Kind::Interface => {
                self.needs |= if field.name == "out" { abi::NEED_EGRESS } else { 0 };
                let mask = u64::from(u32::MAX) << shift;
                let present = Bits { word, mask, value: 0 }.test().opposite();
                let same = if let Some(Value::Interface(name)) = value {
                    let ifindex = interfaces.get(name).copied().unwrap_or(u32::MAX);
                    vec![Bits { word, mask, value: u64::from(ifindex) << shift }]
                } else {
                    Vec::new()
                };
                self.add_optional(test, present, present, same);
                return None;
            }
            Kind::Payload => {
                self.needs |= abi::NEED_PAYLOAD;
                let (first, length) = if field.layer.is_transport() {
                    (abi::WORD_PAYLOAD, abi::SUMMARY_PAYLOAD)
                } else {
                    (abi::WORD_TRANSPORT, abi::SUMMARY_IP_PAYLOAD)
                };
                let bytes = if let Some(Value::Bytes(bytes)) = value { &bytes[..] } else { &[] };
                let [present, long_enough] =
                    [1, bytes.len().max(1)].map(|least| Test::of_summary(length, least as u32));
                self.add_optional(
                    test,
                    present,
                    long_enough,
                    Bits::of_bytes(first, bytes).collect(),
                );
                return None;
            }
            Kind::Codepoint(codepoint) => (Condition::Equal, Value::Number(codepoint.into())),
            _ if field.width == 1 => (Condition::Equal, Value::Number(1)),
            _ => (Condition::AtLeast, Value::Number(0)),
        };
        let (condition, value) = test.test.as_ref().unwrap_or(&implied);
        let values = Values::of(*condition, value, field.most());
        match if test.is_negated { values.opposite(field.most()) } else { values } {
            Values::Inside(range) => return Some(range),
            Values::Outside(range) => self
                .clauses
                .push(bits_of(field, range).map(|bits| bits.test().opposite()).collect()),
        }
        None
    }

    /// For what a packet may lack. It has the value if `usable` and all of `same` hold.
    fn add_optional(&mut self, test: &Match, present: Test, usable: Test, same: Vec<Bits>) {
        let parts = || same.iter().map(|bits| bits.test()).chain([usable]);
        let differs = || parts().map(Test::opposite).collect();
        match (matches!(test.test, Some((Condition::Unequal, _))), test.is_negated) {
            (false, false) => {
                same.iter().for_each(|&bits| self.fix(bits));
                self.clauses.push(vec![usable]);
            }
            (false, true) => self.clauses.push(differs()),
            (true, false) => self.clauses.extend([vec![present], differs()]),
            (true, true) => self.clauses.extend(parts().map(|part| vec![present.opposite(), part])),
        }
    }

    fn add_range(&mut self, field: &Field, range: Range) {
        let (word, shift) = field.place();
        let differing = range.low ^ range.high;
        let is_prefix = differing & differing.wrapping_add(1) == 0 && range.low & differing == 0;
        if differing == 0
            || differing == field.most() && is_prefix
            || (is_prefix && field.kind == Kind::Address)
        {
            return bits_of(field, range).for_each(|bits| self.fix(bits));
        }
        let span = |word, low: u128, high: u128| Span {
            word,
            shift,
            width: field.width.min(64),
            low: low as u64,
            high: high as u64,
        };
        let Range { low, high } = range;
        if field.width <= 64 {
            self.spans.push(span(word, low, high));
        } else if differing >> 64 == 0 {
            self.fix(Bits { word, mask: u64::MAX, value: (low >> 64) as u64 });
            self.spans.push(span(word + 1, low, high));
        } else {
            self.spans.push(span(word, low >> 64, high >> 64));
            for (upper, lower) in
                [(low >> 64, span(word + 1, low, u128::MAX)), (high >> 64, span(word + 1, 0, high))]
            {
                self.clauses.push(vec![span(word, upper, upper).test().opposite(), lower.test()]);
            }
        }
    }

    /// Returns a range that is still to be added.
    fn add_option(&mut self, option: TcpOption, test: &Match) -> Option<Range> {
        self.needs |= abi::NEED_OPTIONS;
        let mut new = OptionTest::of(option, Test { word: 0, mask: 0, low: 0, span: 0 }, 0);
        match &test.test {
            None => {}
            Some((condition, Value::Bytes(bytes))) => {
                let (first, rest) = bytes.split_at(bytes.len().min(8));
                let value = Bits::of_bytes(0, first).next().map_or(0, |bits| bits.value);
                let span = Span {
                    word: abi::WORD_OPTION_DATA as u8,
                    shift: 0,
                    width: 64,
                    low: value,
                    high: value,
                };
                new = OptionTest::of(option, span.test(), bytes.len() as u32 + 2);
                new.rest = (!rest.is_empty()).then(|| blob(rest));
                if *condition == Condition::Unequal {
                    new.check.flags |= abi::CHECK_OTHER_DATA as u8;
                } else {
                    new.data = Some(span);
                }
            }
            Some((condition, value)) => {
                let most = (1 << (8 * option.data_length().unwrap_or(0))) - 1;
                match Values::of(*condition, value, most) {
                    Values::Inside(range)
                        if !test.is_negated && *condition != Condition::Unequal =>
                    {
                        return Some(range);
                    }
                    values => new = numeric_option(option, values),
                }
            }
        }
        if test.is_negated {
            new.check.flags |= abi::CHECK_NO_OPTION as u8;
        }
        self.options.push(new);
        None
    }

    /// Puts first the option test that narrows a search most, and returns whether there is one.
    pub fn anchor(&mut self) -> bool {
        let share = |test: &OptionTest| match test.data {
            _ if test.check.flags & abi::CHECK_NO_OPTION as u8 != 0 => f64::INFINITY,
            Some(span) => span.share(),
            None => 2.0,
        };
        self.options.sort_by(|one, other| share(one).total_cmp(&share(other)));
        self.options.first().is_some_and(|first| share(first).is_finite())
    }

    /// The bits to hash, and the range to hash as well where those do not tell rules apart.
    pub fn into_key(mut self, is_anchored: bool) -> (Vec<Bits>, Option<Span>) {
        if let Some(&OptionTest { check, data, .. }) = self.options.first().filter(|_| is_anchored)
        {
            let head = u64::from(check.option_kind) << 8;
            self.fixed.push(Bits { word: abi::WORD_OPTION_HEAD as u8, mask: 0xff00, value: head });
            match data {
                // Zeros follow an option's data, so all lengths share a mask.
                Some(Span { word, shift, low, high, .. }) if low == high => {
                    self.fixed.push(Bits { word, mask: u64::MAX, value: low << shift });
                }
                span => self.spans.extend(span),
            }
        }
        if self.fixed.len() > abi::TABLE_WORDS as usize {
            self.fixed.sort_by_key(|bits| std::cmp::Reverse(bits.mask.count_ones()));
            self.fixed.truncate(abi::TABLE_WORDS as usize);
        }
        self.fixed.sort_by_key(|bits| bits.word);
        (
            self.fixed,
            self.spans.into_iter().min_by(|one, other| one.share().total_cmp(&other.share())),
        )
    }
}

impl OptionTest {
    /// The same for the one option that the search has put into the key, if words can say it.
    pub fn as_words(&self) -> Option<[Test; 2]> {
        let abi::box_check { option_kind, option_length, mask, low, span, flags, .. } = self.check;
        let value = u16::from_be_bytes([option_kind, option_length]).into();
        let head = Bits {
            word: abi::WORD_OPTION_HEAD as u8,
            mask: if option_length == 0 { 0xff00 } else { 0xffff },
            value,
        };
        let data = Test { word: abi::WORD_OPTION_DATA as u8, mask, low, span };
        (self.rest.is_none() && flags == 0).then(|| [head.test(), data])
    }

    fn of(option: TcpOption, data: Test, length: u32) -> Self {
        let check = data.check(0);
        let check = abi::box_check { option_kind: option.0, option_length: length as u8, ..check };
        Self { check, rest: None, data: None }
    }
}

fn numeric_option(option: TcpOption, values: Values) -> OptionTest {
    let length = option.data_length().unwrap_or(0);
    let span = |Range { low, high }| {
        let (word, width) = (abi::WORD_OPTION_DATA as u8, 8 * length);
        Span { word, shift: 64 - width, width, low: low as u64, high: high as u64 }
    };
    let (test, data) = match values {
        Values::Inside(range) if range.low > range.high => (Test::NEVER, None),
        Values::Inside(range) => (span(range).test(), Some(span(range))),
        Values::Outside(range) => (span(range).test().opposite(), None),
    };
    OptionTest { data, ..OptionTest::of(option, test, length + 2) }
}
