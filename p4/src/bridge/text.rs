//! Edits to what p4c-ebpf prints, which is regular enough for patterns.

use regex_lite::{Regex, Replacer};

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("patterns are constants, or have their variable parts escaped")
}

pub fn replace(text: &str, source: &str, with: impl Replacer) -> String {
    pattern(source).replace_all(text, with).into_owned()
}

/// A token, or a whole bracket, and the white space before it.
#[derive(Clone)]
pub struct Item {
    pub space: String,
    pub text: String,
}

impl Item {
    pub fn is_number(&self) -> bool {
        self.text.starts_with(|first: char| first.is_ascii_digit())
    }

    pub fn is_word(&self) -> bool {
        self.text.starts_with(|first: char| first.is_alphanumeric() || first == '_')
    }

    /// In C or in P4.
    pub fn is_cast(&self) -> bool {
        let inner = self.text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let name = inner.unwrap_or_default().trim_start_matches("const ").trim_end();
        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit() || "<>".contains(last));
        stem != name && ["u", "i", "bit", "int"].contains(&stem)
    }

    pub fn ends_operand(&self) -> bool {
        self.is_word() || (self.text.ends_with([')', ']']) && !self.is_cast())
    }
}

pub fn join(items: &[Item]) -> String {
    items.iter().flat_map(|item| [&*item.space, &item.text]).collect::<String>().trim().into()
}

/// Just past the operand that starts at `at`, with its casts, signs, members and indices.
pub fn operand_end(items: &[Item], mut at: usize) -> usize {
    let is_prefix = |item: &Item| item.is_cast() || ["~", "-", "!"].contains(&&*item.text);
    at += items.iter().skip(at).take_while(|item| is_prefix(item)).count() + 1;
    loop {
        match items.get(at).map(|item| &*item.text) {
            Some("." | "->") => at += 2,
            Some(text) if text.starts_with(['[', '(']) => at += 1,
            _ => return at.min(items.len()),
        }
    }
}

/// Replaces `items[start..end]` with one item.
pub fn collapse(items: &mut Vec<Item>, start: usize, end: usize, text: String) {
    items.drain(start + 1..end);
    items[start].text = text;
}

/// Has `edit` change what is in each bracket, innermost first, and last the whole text. It is told
/// whether these are parentheses that only group, and may then return what replaces them.
pub fn rewrite(text: &str, mut edit: impl FnMut(&mut Vec<Item>, bool) -> Option<String>) -> String {
    let (mut outer, mut items) = (Vec::<(Vec<Item>, Item)>::new(), Vec::<Item>::new());
    for found in pattern(r#"(\s*)("[^"\n]*"|\w+|->|<<|>>|&&|\|\||\S)"#).captures_iter(text) {
        let item = Item { space: found[1].into(), text: found[2].into() };
        if item.text == "(" || item.text == "[" {
            outer.push((std::mem::take(&mut items), item));
        } else if let Some((around, open)) = outer.pop_if(|_| item.text == ")" || item.text == "]")
        {
            let only_groups = open.text == "(" && !around.last().is_some_and(Item::is_word);
            let text = edit(&mut items, only_groups)
                .unwrap_or_else(|| format!("{}{}{}", open.text, join(&items), item.text));
            items = around;
            items.push(Item { space: open.space, text });
        } else {
            items.push(item);
        }
    }
    edit(&mut items, false);
    join(&items)
}

/// One statement to a line, without comments or indentation.
pub fn flatten(c: &str) -> String {
    // Only a member's comment follows what it is about.
    let c = replace(c, r"(?s)(;) /\*.*?\*/|/\*.*?\*/\s*", "$1");
    let c = replace(&c, r"([;}]) {2,}", "$1\n");
    let lines = c.lines().map(str::trim).filter(|line| !["", ";"].contains(line));
    lines.flat_map(|line| [line, "\n"]).collect()
}

pub fn indent(c: &str) -> String {
    let mut depth = 0usize;
    let line = |line: &str| {
        let own = depth.saturating_sub(line.starts_with('}').into());
        depth = (depth + line.matches('{').count()).saturating_sub(line.matches('}').count());
        format!("{}{line}\n", "\t".repeat(if line.is_empty() { 0 } else { own }))
    };
    c.lines().map(line).collect()
}
