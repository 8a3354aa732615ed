//! What is wrong with a command, shown where it is.

use std::fmt;
use std::ops::Range;

/// How much of a long line is shown on each side of the mark.
const CONTEXT: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mistake(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    /// A file's name and a line's number.
    place: Option<(String, usize)>,
    problem: String,
    line: String,
    marked: Range<usize>,
    remedy: Option<String>,
}

impl Mistake {
    pub(crate) fn new(line: &str, marked: Range<usize>, problem: impl Into<String>) -> Self {
        let (problem, line) = (problem.into(), line.into());
        Self(Details { place: None, problem, line, marked, remedy: None }.into())
    }

    /// With the whole command marked.
    pub(crate) fn of_line(line: &str, problem: impl Into<String>) -> Self {
        let line = line.trim();
        Self::new(line, 0..line.len(), problem)
    }

    /// With the last place of `word` marked.
    pub(crate) fn of_word(line: &str, word: &str, problem: impl Into<String>) -> Self {
        let command = line.split_once(" #").map_or(line, |(command, _)| command);
        let stands_alone =
            |&at: &usize| !command[at + word.len()..].starts_with(|c: char| !c.is_whitespace());
        match command.rmatch_indices(word).map(|(at, _)| at).find(stands_alone) {
            Some(at) => Self::new(line, at..at + word.len(), problem),
            None => Self::of_line(line, problem),
        }
    }

    pub(crate) fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.0.remedy = Some(remedy.into());
        self
    }

    pub(crate) fn at(mut self, file: &str, number: usize) -> Self {
        self.0.place = Some((file.into(), number));
        self
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { place, problem, line, marked, remedy } = &*self.0;
        // One column for each character, so that the mark stays under its word.
        let shown = |text: &str| -> Vec<char> {
            let plain = |c: char| {
                if c.is_whitespace() {
                    ' '
                } else if c.is_control() {
                    '?'
                } else {
                    c
                }
            };
            text.chars().map(plain).collect()
        };
        let [before, word, after] =
            [&line[..marked.start], &line[marked.clone()], &line[marked.end..]].map(shown);
        let before = &before[before.len().saturating_sub(CONTEXT)..];
        let [word, after] = [&word, &after].map(|part| &part[..part.len().min(CONTEXT)]);
        if let Some((file, number)) = place {
            write!(out, "{file}, line {number}: ")?;
        }
        write!(
            out,
            "{problem}\n  {}",
            String::from_iter([before, word, after].concat()).trim_end()
        )?;
        write!(out, "\n  {}{}", " ".repeat(before.len()), "^".repeat(word.len().max(1)))?;
        remedy.iter().try_for_each(|remedy| write!(out, "\n  try: {remedy}"))
    }
}

impl std::error::Error for Mistake {}

/// The one of `known` that is the fewest edits away, and how many.
pub(super) fn nearest<'a>(
    word: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> (&'a str, usize) {
    let word: String = word.chars().take(40).collect();
    let distance = |name: &&str| strsim::osa_distance(&word, name);
    // "dport" is nearer to "tcp-dport" than to "drop".
    let rank = |name: &&str| if name.ends_with(&format!("-{word}")) { 1 } else { distance(name) };
    let best = known.into_iter().min_by_key(rank).unwrap_or_default();
    (best, rank(&best))
}
