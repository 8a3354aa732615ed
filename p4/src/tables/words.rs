//! Entries as they are typed and listed: `FIELD=VALUE… [priority=N] ACTION [PARAMETER=VALUE…]`.

use super::field::{Field, Format, number};
use super::names;
use super::table::{Call, Entry, Key, Matching, Pattern, Table};

const PRIORITY: &str = "priority";

type Result<T> = std::result::Result<T, String>;

impl Table {
    pub fn key_names(&self) -> Vec<&str> {
        names::shortest(&self.full_key_names(), PRIORITY)
    }

    pub fn action_names(&self) -> Vec<&str> {
        names::shortest(&self.full_action_names(), "")
    }

    fn full_key_names(&self) -> Vec<&str> {
        self.keys.iter().map(|key| &*key.field.name).collect()
    }

    fn full_action_names(&self) -> Vec<&str> {
        self.actions.iter().map(|action| &*action.name).collect()
    }

    /// Returns the pattern, the priority, and the words from the action on.
    pub fn parse_pattern<'a>(&self, words: &'a [&'a str]) -> Result<(Pattern, u16, &'a [&'a str])> {
        if self.keys.is_empty() {
            return Err("it has no key, and so only a default action".into());
        }
        let pairs: Vec<_> = words.iter().map_while(|word| word.split_once('=')).collect();
        let (mut given, mut priority) = (vec![None; self.keys.len()], None);
        for &(name, text) in &pairs {
            let is_repeated = if name == PRIORITY && self.matching() == Matching::Ternary {
                let value = number(text).and_then(|value| u16::try_from(value).ok());
                let wrong = || format!("{name}: expected a number from 0 to 65535, found `{text}`");
                priority.replace(value.ok_or_else(wrong)?).is_some()
            } else {
                let at = names::find("field", &self.full_key_names(), name)?;
                let matched = self.keys[at].parse(text).map_err(|why| format!("{name}: {why}"))?;
                given[at].replace(matched).is_some()
            };
            if is_repeated {
                return Err(format!("{name} is given twice"));
            }
        }
        let rest = &words[pairs.len()..];
        let complete = |(at, matched): (usize, Option<_>)| match self.keys[at].matching {
            Matching::Exact => {
                matched.ok_or_else(|| format!("{}=VALUE is missing", self.key_names()[at]))
            }
            _ => Ok(matched.unwrap_or((0, 0))),
        };
        let pattern = given.into_iter().enumerate().map(complete).collect::<Result<_>>()?;
        Ok((Pattern(pattern), priority.unwrap_or(0), rest))
    }

    pub fn parse_call(&self, words: &[&str]) -> Result<Call> {
        let Some((name, rest)) = words.split_first() else {
            let choices = self.action_names().join(", ");
            return Err(format!("the action is missing; expected one of {choices}"));
        };
        let action = names::find("action", &self.full_action_names(), name)?;
        let parameters = &self.actions[action].parameters;
        let known: Vec<&str> = parameters.iter().map(|parameter| &*parameter.name).collect();
        let mut given = vec![None; parameters.len()];
        for word in rest {
            let wrong = || format!("expected PARAMETER=VALUE after {name}, found `{word}`");
            let (parameter, text) = word.split_once('=').ok_or_else(wrong)?;
            let at = names::find("parameter", &known, parameter)
                .map_err(|why| format!("{name}: {why}"))?;
            let value = parameters[at].parse(text).map_err(|why| format!("{parameter}: {why}"))?;
            if given[at].replace(value).is_some() {
                return Err(format!("{parameter} is given twice"));
            }
        }
        let complete = |(value, parameter): (Option<u128>, &str)| {
            value.ok_or_else(|| format!("{name} needs {parameter}=VALUE"))
        };
        let arguments = given.into_iter().zip(known).map(complete).collect::<Result<_>>()?;
        Ok(Call { action, arguments })
    }

    pub fn show_entry(&self, entry: &Entry) -> String {
        let fields = self.keys.iter().zip(self.key_names()).zip(&entry.pattern.0);
        let mut words: Vec<String> = fields
            .filter(|(_, (_, mask))| *mask != 0)
            .map(|((key, name), &(value, mask))| format!("{name}={}", key.show(value, mask)))
            .collect();
        words.extend((entry.priority != 0).then(|| format!("{PRIORITY}={}", entry.priority)));
        words.push(self.show_call(&entry.call));
        words.join(" ")
    }

    pub fn show_call(&self, call: &Call) -> String {
        let show = |(field, &value): (&Field, _)| format!(" {}={}", field.name, field.show(value));
        let arguments = self.actions[call.action].parameters.iter().zip(&call.arguments).map(show);
        self.action_names()[call.action].to_owned() + &arguments.collect::<String>()
    }
}

impl Key {
    /// `VALUE`, `VALUE/LENGTH`, or `VALUE/MASK` with the mask in hex or as an address.
    fn parse(&self, text: &str) -> Result<(u128, u128)> {
        let field = &self.field;
        let (value, mask) = text.split_once('/').map_or((text, None), |(v, m)| (v, Some(m)));
        let value = field.parse(value)?;
        let mask = match mask {
            None => field.all_ones(),
            Some(length) if length.bytes().all(|byte| byte.is_ascii_digit()) => {
                let fitting = length.parse().ok().filter(|&length| length <= field.bits);
                let wrong = || format!("expected a length up to {}, found `{length}`", field.bits);
                field.prefix(fitting.ok_or_else(wrong)?)
            }
            Some(mask) => field.parse(mask)?,
        };
        match self.matching {
            Matching::Exact if mask != field.all_ones() => {
                Err(format!("it is matched exactly, so `{text}` cannot have a prefix or mask"))
            }
            Matching::Lpm if mask != field.prefix(mask.count_ones()) => {
                Err(format!("it is matched by prefix, and the mask of `{text}` is not one"))
            }
            _ if value & !mask != 0 => Err(format!(
                "`{text}` has bits outside its mask; did you mean {}?",
                self.show(value & mask, mask)
            )),
            _ => Ok((value, mask)),
        }
    }

    fn show(&self, value: u128, mask: u128) -> String {
        let (field, length) = (&self.field, mask.count_ones());
        if mask == field.all_ones() {
            field.show(value)
        } else if mask == field.prefix(length) {
            format!("{}/{length}", field.show(value))
        } else if matches!(field.format, Format::Ipv4 | Format::Ipv6 | Format::Mac) {
            format!("{}/{}", field.show(value), field.show(mask))
        } else {
            format!("{value:#x}/{mask:#x}")
        }
    }
}
