//! Reads the values of fields and options.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::cursor::Word;
use super::{Field, Kind, Layer, Mistake, Range, Subject, Value};
use crate::abi;

const LONGEST_NAME: usize = 15;

fn hexadecimal(text: &str) -> Option<&str> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix('x'))?;
    (!digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(digits)
}

fn is_decimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit())
}

/// `None` for what is no number, and `Some(None)` for one over 128 bits.
fn any_number(text: &str) -> Option<Option<u128>> {
    match hexadecimal(text) {
        Some(digits) => Some(u128::from_str_radix(digits, 16).ok()),
        None => is_decimal(text).then(|| text.parse().ok()),
    }
}

pub fn is_number(word: &Word<'_>) -> bool {
    any_number(&word.lower()).is_some()
}

/// `text` is all or part of `word`.
pub fn number(
    word: &Word<'_>,
    text: &str,
    of: &dyn std::fmt::Display,
    most: u128,
) -> Result<u128, Mistake> {
    let number = any_number(text).ok_or_else(|| word.expected(format!("a number for {of}")))?;
    number.filter(|&number| number <= most).ok_or_else(|| {
        word.wrong(format!("{} is too wide for {of}, which goes up to {most}", word.quoted()))
    })
}

fn single(word: &Word<'_>, text: &str, field: &Field) -> Result<u128, Mistake> {
    let is_ipv4 = field.layer == Layer::Ipv4;
    let (named, others) = match (field.kind, text) {
        (Kind::Address, _) if is_ipv4 => {
            (text.parse().ok().map(|address: Ipv4Addr| address.to_bits().into()), "an IPv4 address")
        }
        (Kind::Address, _) => (text.parse().ok().map(Ipv6Addr::to_bits), "an IPv6 address"),
        (Kind::Protocol, "tcp") => return Ok(6),
        (Kind::Protocol, "udp") => return Ok(17),
        (Kind::Protocol, "icmp") => return Ok(if is_ipv4 { 1 } else { 58 }),
        (Kind::Protocol, _) => (None, "tcp, udp, icmp or a number"),
        (Kind::EtherType, "ip" | "ip4") => return Ok(0x0800),
        (Kind::EtherType, "ip6") => return Ok(0x86dd),
        (Kind::EtherType, _) => (None, "ip, ip6 or a number"),
        _ => (None, "a number"),
    };
    match named {
        Some(number) => Ok(number),
        None if any_number(text).is_some() => number(word, text, &field.name, field.most()),
        None => Err(word.expected(format!("{others} for {}", field.name))),
    }
}

fn prefix(word: &Word<'_>, text: &str, field: &Field) -> Result<Value, Mistake> {
    let Some((address, length)) = text.split_once('/').filter(|_| field.kind == Kind::Address)
    else {
        return single(word, text, field).map(Value::Number);
    };
    let address = single(word, address, field)?;
    let length = length.parse().ok().filter(|&bits| is_decimal(length) && bits <= field.width);
    let length =
        length.ok_or_else(|| word.expected(format!("a prefix length up to {}", field.width)))?;
    Ok(match field.most().checked_shr(length).unwrap_or(0) {
        0 => Value::Number(address),
        rest => Value::Prefix(address & !rest, length),
    })
}

fn bytes(word: &Word<'_>, subject: Subject, most: usize) -> Result<Value, Mistake> {
    let text = word.lower();
    let bytes: Vec<u8> = match hexadecimal(&text) {
        Some(digits) => {
            let pairs = digits.as_bytes().rchunks(2).rev().map(String::from_utf8_lossy);
            pairs.filter_map(|pair| u8::from_str_radix(&pair, 16).ok()).collect()
        }
        None if is_decimal(&text) => {
            let number = number(word, &text, &"a decimal value", u128::MAX)?;
            number.to_be_bytes()[(number.leading_zeros() as usize / 8).min(15)..].into()
        }
        None => return Err(word.expected(format!("bytes such as x4745 for {subject}"))),
    };
    if bytes.len() > most {
        let length = bytes.len();
        return Err(
            word.wrong(format!("{length} bytes are too wide for {subject}, which takes {most}"))
        );
    }
    Ok(Value::Bytes(bytes))
}

pub fn interface(word: &Word<'_>) -> Result<String, Mistake> {
    let name = word.text();
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains(['/', ':', '\0']) {
        return Err(word.expected("an interface's name"));
    }
    Ok(name.into())
}

pub fn value(word: &Word<'_>, subject: Subject) -> Result<Value, Mistake> {
    let none = || Err(word.wrong(format!("{subject} takes no value")));
    match subject {
        Subject::AnyOption => none(),
        Subject::Option(option) => match option.data_length() {
            Some(0) => none(),
            Some(length) => {
                number(word, &word.lower(), &option, (1 << (8 * length)) - 1).map(Value::Number)
            }
            None => bytes(word, subject, abi::OPTION_BYTES as usize - 2),
        },
        Subject::Field(field) => match field.kind {
            Kind::All | Kind::Codepoint(_) => none(),
            Kind::Interface => interface(word).map(Value::Interface),
            Kind::Payload => bytes(word, subject, abi::PAYLOAD_BYTES as usize),
            _ => prefix(word, &word.lower(), field),
        },
    }
}

/// A single value and a prefix are ranges too.
pub fn range(word: &Word<'_>, field: &Field) -> Result<Range, Mistake> {
    let text = word.lower();
    let (low, high) = match text.split_once('-') {
        Some((low, high)) => (single(word, low, field)?, single(word, high, field)?),
        None => match prefix(word, &text, field)? {
            Value::Prefix(low, length) => (low, low | field.most() >> length),
            _ => single(word, &text, field).map(|number| (number, number))?,
        },
    };
    if low > high {
        return Err(word.expected("a range from low to high"));
    }
    if low >> 64 != high >> 64 {
        return Err(word.wrong("a range of IPv6 addresses must lie in one /64"));
    }
    Ok(Range { low, high })
}

/// In hundredths.
pub fn percentage(word: &Word<'_>) -> Result<u16, Mistake> {
    let text = word.text().strip_suffix('%').unwrap_or(word.text());
    let (whole, part) = text.split_once('.').unwrap_or((text, ""));
    let part = part.trim_end_matches('0');
    let digits = format!("{whole}{part:0<2}");
    let is_plain = is_decimal(&digits) && part.len() <= 2 && text != ".";
    let chance =
        digits.parse().ok().filter(|&chance| is_plain && u32::from(chance) <= abi::CERTAIN);
    chance.ok_or_else(|| word.expected("a percentage from 0 to 100, in steps of 0.01"))
}
