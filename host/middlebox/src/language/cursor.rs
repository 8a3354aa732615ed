//! Splits a line into words. A condition or a `!` needs no space around it.

use std::borrow::Cow;
use std::ops::Range;

use super::Mistake;

const QUOTED_CHARACTERS: usize = 48;

#[derive(Clone)]
pub struct Cursor<'a> {
    line: &'a str,
    /// Where the next word is looked for.
    at: usize,
}

#[derive(Clone)]
pub struct Word<'a> {
    line: &'a str,
    place: Range<usize>,
}

fn is_sign(c: char) -> bool {
    matches!(c, '!' | '<' | '>' | '=')
}

fn is_space(c: char) -> bool {
    // Files that were joined have byte order marks inside, and DOS ended them with Ctrl-Z.
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}')
}

impl<'a> Cursor<'a> {
    pub fn new(line: &'a str) -> Self {
        Self { line, at: 0 }
    }

    /// Empty at the end of the line, and at a comment.
    pub fn next(&mut self) -> Word<'a> {
        self.take(|rest| match rest.as_bytes() {
            [b'!' | b'<' | b'>' | b'=', b'=', ..] => 2,
            [b'!' | b'<' | b'>' | b'=', ..] => 1,
            _ => rest.find(|c| is_space(c) || is_sign(c) || c == '#').unwrap_or(rest.len()),
        })
    }

    /// An interface's name can have any sign in it.
    pub fn next_name(&mut self) -> Word<'a> {
        self.take(|rest| rest.find(is_space).unwrap_or(rest.len()))
    }

    pub fn peek(&self) -> Word<'a> {
        self.clone().next()
    }

    /// Moves on only if the next word is `wanted`.
    pub fn skip(&mut self, wanted: &str) -> bool {
        let is_there = self.peek().text().eq_ignore_ascii_case(wanted);
        if is_there {
            self.next();
        }
        is_there
    }

    /// Moves past a prompt that has a `#` at its end.
    pub fn skip_prompt(&mut self) {
        let mut ahead = self.clone();
        let word = ahead.next().lower().into_owned();
        if ["vpp", "dbgvpp"].contains(&word.as_str()) && self.line[ahead.at..].starts_with('#') {
            self.at = ahead.at + 1;
        }
    }

    fn take(&mut self, length: impl FnOnce(&str) -> usize) -> Word<'a> {
        let rest = self.line[self.at..].trim_start_matches(is_space);
        let start = self.line.len() - rest.len();
        self.at = start + if rest.starts_with('#') { 0 } else { length(rest) };
        Word { line: self.line, place: start..self.at }
    }
}

impl<'a> Word<'a> {
    pub fn text(&self) -> &'a str {
        &self.line[self.place.clone()]
    }

    pub fn lower(&self) -> Cow<'a, str> {
        let text = self.text();
        if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
            text.to_ascii_lowercase().into()
        } else {
            text.into()
        }
    }

    pub fn is_end(&self) -> bool {
        self.place.is_empty()
    }

    pub fn quoted(&self) -> String {
        format!("{:?}", String::from_iter(self.text().chars().take(QUOTED_CHARACTERS)))
    }

    pub fn wrong(&self, problem: impl Into<String>) -> Mistake {
        if self.is_end() {
            let line = format!("{} ", self.line[..self.place.start].trim_end());
            return Mistake::new(&line, line.len()..line.len(), problem);
        }
        Mistake::new(self.line, self.place.clone(), problem)
    }

    pub fn expected(&self, what: impl std::fmt::Display) -> Mistake {
        let found = if self.is_end() { "the end".into() } else { self.quoted() };
        self.wrong(format!("expected {what}, but found {found}"))
    }
}
