//! Preconditions and ranges (RFC 9110, 13.2.2 and 14), for a file that has no entity tag.

use std::ops::Range;
use std::time::SystemTime;

use crate::Request;

pub(super) enum Selection {
    Whole,
    Part(Range<u64>),
    Unchanged,
    Changed,
    BeyondEnd,
}

pub(super) fn select(request: &Request<'_>, modified: SystemTime, length: u64) -> Selection {
    let conditions = &request.conditions;
    let has_changed = match conditions.if_match {
        Some(tags) => tags != b"*",
        None => conditions.if_unmodified_since.and_then(date).is_some_and(|date| modified > date),
    };
    if has_changed {
        return Selection::Changed;
    }
    let is_unchanged = match conditions.if_none_match {
        Some(tags) => tags == b"*",
        None => conditions.if_modified_since.and_then(date).is_some_and(|date| modified <= date),
    };
    if is_unchanged {
        return Selection::Unchanged;
    }
    conditions
        .range
        .filter(|_| !request.is_head)
        .filter(|_| conditions.if_range.is_none_or(|value| date(value) == Some(modified)))
        .and_then(|value| range(value, length))
        .unwrap_or(Selection::Whole)
}

fn date(value: &[u8]) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(value).ok()?).ok()
}

/// None for anything but one valid range of bytes; a server may ignore the field.
fn range(value: &[u8], length: u64) -> Option<Selection> {
    let (unit, span) = str::from_utf8(value).ok()?.split_once('=')?;
    if !unit.eq_ignore_ascii_case("bytes") {
        return None;
    }
    let span = match span.trim_ascii().split_once('-')? {
        // The end of an empty file is satisfiable, but no Content-Range can describe it.
        ("", count) if length == 0 && number(count)? > 0 => return None,
        ("", count) => length.saturating_sub(number(count)?)..length,
        (first, "") => number(first)?..length,
        (first, last) if number(first)? > number(last)? => return None,
        (first, last) => number(first)?..number(last)?.saturating_add(1).min(length),
    };
    Some(if span.is_empty() { Selection::BeyondEnd } else { Selection::Part(span) })
}

/// Too large a number is as good as the largest.
fn number(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}
