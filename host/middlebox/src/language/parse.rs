//! The grammar of a rule.

use super::cursor::{Cursor, Word};
use super::mistake::nearest;
use super::scope::Scoping;
use super::{
    Condition, Field, Kind, Layer, Match, Mistake, Rule, Subject, Target, TcpOption, Value, value,
};
use crate::abi;

const MOST_PARTS: usize = 16;
const TARGETS: [&str; 7] = ["accept", "drop", "mod", "add", "strip", "map", "shuffle"];

type Parsed<T> = Result<T, Mistake>;

fn subject_named(name: &str) -> Option<Subject> {
    let option = || TcpOption::NAMED.iter().find(|(known, _)| *known == name);
    (Field::named(name).map(Subject::Field))
        .or_else(|| option().map(|&(_, kind)| Subject::Option(TcpOption(kind))))
        .or((name == "tcp-opt").then_some(Subject::AnyOption))
}

fn subject_names() -> impl Iterator<Item = &'static str> {
    let options = TcpOption::NAMED.iter().map(|(name, _)| *name);
    Field::all().iter().map(|field| field.name).chain(options).chain(["tcp-opt"])
}

fn is_unsupported(name: &str) -> bool {
    name == "lb" || name.starts_with("ip6-eh")
}

/// Whether `text` cannot be a value unless a condition comes before it.
pub(super) fn is_reserved(text: &str) -> bool {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return false;
    }
    let name = Cursor::new(text).next().lower();
    text.starts_with(['!', '<', '>', '='])
        || TARGETS.contains(&&*name)
        || subject_named(&name).is_some()
        || is_unsupported(&name)
}

fn has_value(cursor: &Cursor<'_>) -> bool {
    let next = cursor.peek();
    !next.is_end() && !is_reserved(next.text())
}

fn unknown(word: &Word<'_>, others: &[&'static str]) -> Mistake {
    let name = word.lower();
    if is_unsupported(&name) {
        return word.wrong(format!("mmb's {name} is not supported"));
    }
    let (nearest, _) = nearest(&name, subject_names().chain(others.iter().copied()));
    let what = if TARGETS.contains(&nearest) { "target" } else { "field" };
    word.wrong(format!("there is no {what} {}", word.quoted())).remedy(nearest)
}

fn subject<'a>(cursor: &mut Cursor<'a>, others: &[&'static str]) -> Parsed<(Word<'a>, Subject)> {
    let word = cursor.next();
    let subject = match subject_named(&word.lower()) {
        Some(Subject::AnyOption) if value::is_number(&cursor.peek()) => {
            let kind = cursor.next();
            Subject::Option(TcpOption(
                value::number(&kind, &kind.lower(), &"an option's kind", 255)? as u8,
            ))
        }
        Some(subject) => subject,
        None if word.text().starts_with(char::is_alphabetic)
            && !TARGETS.contains(&&*word.lower()) =>
        {
            return Err(unknown(&word, others));
        }
        None => {
            return Err(word.expected(if others.is_empty() {
                "a field"
            } else {
                "a field or a target"
            }));
        }
    };
    Ok((word, subject))
}

fn one_match<'a>(cursor: &mut Cursor<'a>) -> Parsed<(Word<'a>, Match)> {
    let is_negated = cursor.skip("!");
    let (name, subject) = subject(cursor, if is_negated { &[] } else { &TARGETS })?;
    let sign = cursor.peek();
    if sign.text() == "=" {
        return Err(sign.expected("a condition").remedy("=="));
    }
    let condition = Condition::ALL.iter().find(|(text, _)| cursor.skip(text)).map(|known| known.1);
    if condition.is_none() && !has_value(cursor) {
        return Ok((name, Match { is_negated, subject, test: None }));
    }
    let word =
        if subject.kind() == Some(Kind::Interface) { cursor.next_name() } else { cursor.next() };
    let value = value::value(&word, subject).map_err(|mistake| {
        let (_, distance) = nearest(&word.lower(), subject_names().chain(TARGETS));
        let is_misspelt =
            distance <= word.text().len() / 3 && word.text().starts_with(char::is_alphabetic);
        match word.text().split_once('-') {
            _ if condition.is_none() && is_misspelt => unknown(&word, &TARGETS),
            Some((low, high)) if low.starts_with(|c: char| c.is_ascii_digit()) => {
                mistake.remedy(format!("{subject} >= {low} {subject} <= {high}"))
            }
            _ => mistake,
        }
    })?;
    let condition = condition.unwrap_or(Condition::Equal);
    if condition.is_order() && !matches!(value, Value::Number(_)) {
        let what = if matches!(value, Value::Prefix(..)) {
            "a prefix".into()
        } else {
            subject.to_string()
        };
        return Err(sign.wrong(format!("{what} takes only == and !=")));
    }
    Ok((name, Match { is_negated, subject, test: Some((condition, value)) }))
}

fn option<'a>(cursor: &mut Cursor<'a>) -> Parsed<(Word<'a>, TcpOption)> {
    match subject(cursor, &[])? {
        (word, Subject::Option(option)) if option.is_padding() => {
            Err(word.wrong("kinds 0 and 1 are padding, which comes and goes by itself"))
        }
        (word, Subject::Option(option)) => Ok((word, option)),
        (word, _) => Err(word.expected("a TCP option such as tcp-opt-mss or tcp-opt 30")),
    }
}

fn modify<'a>(cursor: &mut Cursor<'a>, is_stateful: bool) -> Parsed<(Word<'a>, Target)> {
    let (name, subject) = subject(cursor, &[])?;
    if subject.layer() == Layer::Frame || matches!(subject.kind(), Some(Kind::Codepoint(_))) {
        let mistake = name.wrong(format!("{subject} cannot be modified"));
        return Err(if subject.layer() == Layer::Ipv4 {
            mistake.remedy("mod ip-ecn VALUE")
        } else {
            mistake
        });
    }
    let word = cursor.next();
    let target = match subject {
        Subject::Field(field)
            if is_stateful && matches!(field.kind, Kind::Address | Kind::Port) =>
        {
            Target::Map(field, value::range(&word, field)?)
        }
        _ => match value::value(&word, subject)? {
            Value::Prefix(..) => {
                return Err(word
                    .expected("one address")
                    .remedy("add-stateful with map, for several"));
            }
            value => Target::Modify(subject, value),
        },
    };
    Ok((name, target))
}

fn map<'a>(cursor: &mut Cursor<'a>, shuffles: bool) -> Parsed<(Word<'a>, Target)> {
    let (name, subject) = subject(cursor, &[])?;
    let takes = |field: &Field| match field.mapped() {
        Some(abi::MAPPED_SOURCE | abi::MAPPED_DESTINATION) => !shuffles,
        Some(abi::MAPPED_SEQUENCE | abi::MAPPED_ACKNOWLEDGEMENT) => shuffles,
        mapped => mapped.is_some(),
    };
    let target = match subject {
        Subject::Field(field) if takes(field) && shuffles => {
            let range = has_value(cursor).then(|| value::range(&cursor.next(), field));
            Target::Shuffle(field, range.transpose()?)
        }
        Subject::Field(field) if takes(field) => {
            Target::Map(field, value::range(&cursor.next(), field)?)
        }
        _ if shuffles => {
            return Err(name
                .expected("a port, tcp-seq-num, tcp-ack-num, ip-id or ip6-flow-label to shuffle"));
        }
        _ => return Err(name.expected("an address, a port, ip-id or ip6-flow-label to map")),
    };
    Ok((name, target))
}

/// With the word that names what it works on.
fn target<'a>(cursor: &mut Cursor<'a>, is_stateful: bool) -> Parsed<(Word<'a>, Target)> {
    let verb = cursor.next();
    match &*verb.lower() {
        "accept" => Ok((verb, Target::Accept)),
        "drop" if has_value(cursor) => Ok((verb, Target::Drop(value::percentage(&cursor.next())?))),
        "drop" => Ok((verb, Target::Drop(abi::CERTAIN as u16))),
        "mod" => modify(cursor, is_stateful),
        "add" => {
            let (name, option) = option(cursor)?;
            let needs_value = option.data_length().is_some_and(|length| length > 0);
            let value = (needs_value || has_value(cursor))
                .then(|| value::value(&cursor.next(), Subject::Option(option)));
            Ok((name, Target::Add(option, value.transpose()?)))
        }
        "strip" if cursor.skip("all") => Ok((verb, Target::StripAll)),
        "strip" if cursor.skip("!") => {
            option(cursor).map(|(name, kept)| (name, Target::Keep(kept)))
        }
        "strip" => option(cursor).map(|(name, option)| (name, Target::Strip(option))),
        name @ ("map" | "shuffle") if !is_stateful => {
            Err(verb.wrong(format!("{name} needs a connection")).remedy("add-stateful"))
        }
        name @ ("map" | "shuffle") => map(cursor, name == "shuffle"),
        name if is_unsupported(name) => Err(unknown(&verb, &[])),
        name if name == "!" || subject_named(name).is_some() => {
            Err(verb.expected("a target").remedy("all matches before the first target"))
        }
        name => Err(verb.expected("a target").remedy(nearest(name, TARGETS).0)),
    }
}

/// What keeps `new` from standing beside `earlier`.
fn clash(earlier: &Target, new: &Target) -> Option<&'static str> {
    let stands_alone = |target: &Target| target.subject().is_none();
    let removes = |target: &Target| matches!(target, Target::Strip(_) | Target::StripAll);
    let keeps = |target: &Target| matches!(target, Target::Keep(_));
    if stands_alone(earlier) || stands_alone(new) {
        return Some("accept and drop stand alone in their rule");
    }
    ((removes(earlier) && keeps(new)) || (keeps(earlier) && removes(new))).then_some(
        "strip lists either the options to remove or, with !, those to keep, but not both",
    )
}

pub(super) fn rule(cursor: &mut Cursor<'_>, is_stateful: bool) -> Parsed<Rule> {
    let mut scoping = Scoping::default();
    let (mut matches, mut targets) = (Vec::<Match>::new(), Vec::new());
    while !TARGETS.contains(&&*cursor.peek().lower()) && !cursor.peek().is_end() {
        let (word, new) = one_match(cursor)?;
        let is_all = |test: &Match| test.subject.kind() == Some(Kind::All);
        if (is_all(&new) && (new.is_negated || !matches.is_empty()))
            || matches.first().is_some_and(is_all)
        {
            return Err(word.wrong("all stands alone before the targets"));
        }
        if matches.len() == MOST_PARTS {
            return Err(word.wrong(format!("a rule has at most {MOST_PARTS} matches")));
        }
        scoping.add(word, new.subject)?;
        matches.push(new);
    }
    if matches.is_empty() {
        return Err(cursor.peek().expected("a match").remedy("all, to match every IPv4 packet"));
    }
    if cursor.peek().is_end() {
        return Err(cursor.peek().expected("a target").remedy(TARGETS.join(", ")));
    }
    while !cursor.peek().is_end() {
        let verb = cursor.peek();
        let (word, new) = target(cursor, is_stateful)?;
        if let Some(problem) = targets.iter().find_map(|earlier| clash(earlier, &new)) {
            return Err(verb.wrong(problem));
        }
        if targets.len() == MOST_PARTS {
            return Err(verb.wrong(format!("a rule has at most {MOST_PARTS} targets")));
        }
        new.subject().map_or(Ok(()), |subject| scoping.add(word, subject))?;
        targets.push(new);
    }
    let scope = scoping.finish(&matches, is_stateful)?;
    Ok(Rule { is_stateful, matches, targets, scope })
}
