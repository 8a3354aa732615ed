//! A rule as it was written, and the form in which it prints.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::{Field, Kind, Layer, Scope, TcpOption};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Rule {
    pub is_stateful: bool,
    pub matches: Vec<Match>,
    pub targets: Vec<Target>,
    pub scope: Scope,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Match {
    pub is_negated: bool,
    pub subject: Subject,
    pub test: Option<(Condition, Value)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    Field(&'static Field),
    Option(TcpOption),
    AnyOption,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Condition {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Value {
    Number(u128),
    /// An address with no bit behind its prefix, which is shorter than the address.
    Prefix(u128, u32),
    Bytes(Vec<u8>),
    Interface(String),
}

/// Both ends belong to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Range {
    pub low: u128,
    pub high: u128,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Target {
    Accept,
    /// In hundredths of a percent.
    Drop(u16),
    Modify(Subject, Value),
    Add(TcpOption, Option<Value>),
    Strip(TcpOption),
    Keep(TcpOption),
    StripAll,
    Map(&'static Field, Range),
    Shuffle(&'static Field, Option<Range>),
}

impl Condition {
    pub const ALL: [(&str, Self); 6] = [
        ("==", Self::Equal),
        ("!=", Self::Unequal),
        ("<", Self::Less),
        ("<=", Self::AtMost),
        (">", Self::Greater),
        (">=", Self::AtLeast),
    ];

    pub fn is_order(self) -> bool {
        !matches!(self, Self::Equal | Self::Unequal)
    }

    pub fn holds(self, left: u128, right: u128) -> bool {
        [left == right, left != right, left < right, left <= right, left > right, left >= right]
            [self as usize]
    }
}

impl Subject {
    pub fn layer(self) -> Layer {
        if let Self::Field(field) = self { field.layer } else { Layer::Tcp }
    }

    pub fn kind(self) -> Option<Kind> {
        if let Self::Field(field) = self { Some(field.kind) } else { None }
    }
}

impl Match {
    /// For a field whose values are numbers.
    pub(super) fn passes(&self, number: u128) -> bool {
        self.is_negated
            != match &self.test {
                Some((condition, Value::Number(value))) => condition.holds(number, *value),
                _ => true,
            }
    }
}

impl Target {
    /// What it works on, if anything.
    pub fn subject(&self) -> Option<Subject> {
        match *self {
            Self::Accept | Self::Drop(_) => None,
            Self::Modify(subject, _) => Some(subject),
            Self::Add(option, _) | Self::Strip(option) | Self::Keep(option) => {
                Some(Subject::Option(option))
            }
            Self::StripAll => Some(Subject::AnyOption),
            Self::Map(field, _) | Self::Shuffle(field, _) => Some(Subject::Field(field)),
        }
    }
}

impl Rule {
    pub fn interfaces(&self) -> impl Iterator<Item = &str> {
        self.matches.iter().filter_map(|test| match &test.test {
            Some((_, Value::Interface(name))) => Some(name.as_str()),
            _ => None,
        })
    }

    /// What it requires the field `name` to be.
    fn required(&self, name: &str) -> Option<&Value> {
        self.matches.iter().find_map(|test| match (test.subject, &test.test) {
            (Subject::Field(field), Some((Condition::Equal, value)))
                if field.name == name && !test.is_negated =>
            {
                Some(value)
            }
            _ => None,
        })
    }

    pub fn ingress(&self) -> Option<&String> {
        if let Value::Interface(name) = self.required("in")? { Some(name) } else { None }
    }

    /// The IPv4 network that its packets come from.
    pub fn sources(&self) -> Option<Range> {
        let &Value::Prefix(low, length) = self.required("ip-saddr")? else { return None };
        Some(Range { low, high: low | u128::from(u32::MAX >> length) })
    }

    /// The IPv4 sources that it gives packets.
    pub fn new_sources(&self) -> impl Iterator<Item = Range> {
        self.targets.iter().filter_map(|target| match *target {
            Target::Map(field, range) if field.name == "ip-saddr" => Some(range),
            Target::Modify(Subject::Field(field), Value::Number(low))
                if field.name == "ip-saddr" =>
            {
                Some(Range { low, high: low })
            }
            _ => None,
        })
    }
}

/// A number as a value of its subject.
struct Written(Subject, u128);

impl fmt::Display for Written {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self(subject, number) = self;
        match (subject.kind(), subject.layer(), number) {
            (Some(Kind::Address), Layer::Ipv4, _) => Ipv4Addr::from_bits(number as u32).fmt(out),
            (Some(Kind::Address), ..) => Ipv6Addr::from_bits(number).fmt(out),
            (Some(Kind::Protocol), _, 6) => out.write_str("tcp"),
            (Some(Kind::Protocol), _, 17) => out.write_str("udp"),
            (Some(Kind::Protocol), Layer::Ipv4, 1) | (Some(Kind::Protocol), Layer::Ipv6, 58) => {
                out.write_str("icmp")
            }
            (Some(Kind::EtherType), _, 0x0800) => out.write_str("ip"),
            (Some(Kind::EtherType), _, 0x86dd) => out.write_str("ip6"),
            (Some(Kind::EtherType), ..) => write!(out, "x{number:04x}"),
            (Some(Kind::Bits), ..) => write!(out, "x{number:02x}"),
            _ => number.fmt(out),
        }
    }
}

fn write_value(out: &mut fmt::Formatter<'_>, subject: Subject, value: &Value) -> fmt::Result {
    match value {
        Value::Number(number) => write!(out, " {}", Written(subject, *number)),
        Value::Prefix(address, length) => write!(out, " {}/{length}", Written(subject, *address)),
        Value::Bytes(bytes) => {
            out.write_str(" x")?;
            bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
        }
        Value::Interface(name) => write!(out, " {name}"),
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(field) => out.write_str(field.name),
            Self::Option(option) => option.fmt(out),
            Self::AnyOption => out.write_str("tcp-opt"),
        }
    }
}

impl fmt::Display for Match {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", if self.is_negated { "! " } else { "" }, self.subject)?;
        let Some((condition, value)) = &self.test else { return Ok(()) };
        let is_ambiguous =
            matches!(value, Value::Interface(name) if super::parse::is_reserved(name));
        if *condition != Condition::Equal || is_ambiguous {
            write!(out, " {}", Condition::ALL[*condition as usize].0)?;
        }
        write_value(out, self.subject, value)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ends = |field, range: &Range| {
            [range.low, range.high].map(|end| Written(Subject::Field(field), end))
        };
        match self {
            Self::Accept => out.write_str("accept"),
            Self::Drop(chance) if u32::from(*chance) == crate::abi::CERTAIN => {
                out.write_str("drop")
            }
            Self::Drop(chance) => write!(out, "drop {}", f64::from(*chance) / 100.0),
            Self::Modify(subject, value) => {
                write!(out, "mod {subject}")?;
                write_value(out, *subject, value)
            }
            Self::Add(option, value) => {
                write!(out, "add {option}")?;
                value.iter().try_for_each(|value| write_value(out, Subject::Option(*option), value))
            }
            Self::Strip(option) => write!(out, "strip {option}"),
            Self::Keep(option) => write!(out, "strip ! {option}"),
            Self::StripAll => out.write_str("strip all"),
            Self::Map(field, range) => match ends(field, range) {
                [low, _] if range.low == range.high => write!(out, "map {} {low}", field.name),
                [low, high] => write!(out, "map {} {low}-{high}", field.name),
            },
            Self::Shuffle(field, None) => write!(out, "shuffle {}", field.name),
            Self::Shuffle(field, Some(range)) => {
                let [low, high] = ends(field, range);
                write!(out, "shuffle {} {low}-{high}", field.name)
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.is_stateful { "add-stateful" } else { "add" })?;
        self.matches.iter().try_for_each(|test| write!(out, " {test}"))?;
        self.targets.iter().try_for_each(|target| write!(out, " {target}"))
    }
}
