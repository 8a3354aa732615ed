//! Conditions over the metrics, such as `flows > 10k and tcp.packets > 0.8 * packets`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::metrics::{METRICS, Rates};

/// Which also bounds the depth of recursion.
const MAX_TOKENS: usize = 200;
/// From the loosest binding to the tightest. `not` lies between `and` and the comparisons.
const LEVELS: [&[&str]; 5] =
    [&["or"], &["and"], &[">", ">=", "<", "<=", "==", "!="], &["+", "-"], &["*", "/"]];
const COMPARISONS: usize = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Condition {
    text: String,
    root: Term,
}

super::written_as_text!(Condition);

/// A truth is 1 or 0.
#[derive(Debug, Clone, PartialEq)]
enum Term {
    Number(f64),
    Metric(usize),
    Usual(usize),
    Not(Box<Term>),
    Binary { level: usize, operator: &'static str, sides: Box<[Term; 2]> },
}

impl Condition {
    pub(super) fn holds(&self, now: &Rates, usual: &Rates) -> bool {
        self.root.value(now, usual) != 0.0
    }
}

impl Term {
    fn value(&self, now: &Rates, usual: &Rates) -> f64 {
        let (operator, [left, right]) = match self {
            Self::Number(number) => return *number,
            Self::Metric(index) => return now[*index],
            Self::Usual(index) => return usual[*index],
            Self::Not(term) => return 1.0 - term.value(now, usual),
            Self::Binary { operator, sides, .. } => {
                (*operator, sides.each_ref().map(|side| side.value(now, usual)))
            }
        };
        match operator {
            "or" => left.max(right),
            "and" => left.min(right),
            "+" => left + right,
            "-" => left - right,
            "*" => left * right,
            "/" => left / right,
            // 0 / 0 has no order, and so meets no comparison.
            _ => f64::from(left.partial_cmp(&right).is_some_and(|order| match operator {
                ">" => order.is_gt(),
                ">=" => order.is_ge(),
                "<" => order.is_lt(),
                "<=" => order.is_le(),
                "==" => order.is_eq(),
                _ => order.is_ne(),
            })),
        }
    }

    fn is_truth(&self) -> bool {
        matches!(self, Self::Not(_) | Self::Binary { level: ..=COMPARISONS, .. })
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let tokens = tokens(text);
        if tokens.len() > MAX_TOKENS {
            return Err(format!("a condition may have {MAX_TOKENS} words and signs at most"));
        }
        let mut parser = Parser(&tokens);
        let root = parser.level(0)?;
        if !parser.0.is_empty() {
            return Err(parser.expected("an operator such as `>` or `and`"));
        }
        if !root.is_truth() {
            return Err("a condition must compare, as in `flows > 10k`".into());
        }
        Ok(Self { text: Vec::from_iter(text.split_whitespace()).join(" "), root })
    }
}

fn tokens(text: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || "._".contains(c);
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = if is_word(first) {
            rest.find(|c| !is_word(c)).unwrap_or(rest.len())
        } else if "<>=!".contains(first) && rest[1..].starts_with('=') {
            2
        } else {
            first.len_utf8()
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    tokens
}

struct Parser<'a>(&'a [&'a str]);

impl Parser<'_> {
    fn take(&mut self, wanted: &str) -> bool {
        let found = self.0.first().is_some_and(|token| token.eq_ignore_ascii_case(wanted));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn require(&mut self, wanted: &str) -> Result<(), String> {
        if self.take(wanted) { Ok(()) } else { Err(self.expected(&format!("`{wanted}`"))) }
    }

    fn expected(&self, what: &str) -> String {
        let found = self.0.first().map_or("the end".into(), |token| format!("`{token}`"));
        format!("expected {what}, found {found}")
    }

    fn level(&mut self, level: usize) -> Result<Term, String> {
        let Some(operators) = LEVELS.get(level) else { return self.value() };
        if level == COMPARISONS && self.take("not") {
            let term = self.level(level)?;
            let negated = term.is_truth().then(|| Term::Not(term.into()));
            return negated.ok_or("`not` needs a comparison".into());
        }
        let mut left = self.level(level + 1)?;
        while let Some(&operator) = operators.iter().find(|operator| self.take(operator)) {
            let sides = [left, self.level(level + 1)?];
            let joins_truths = level < COMPARISONS;
            if sides.iter().any(|side| side.is_truth() != joins_truths) {
                let needed = if joins_truths { "a comparison" } else { "a number" };
                return Err(format!("`{operator}` needs {needed} on each side"));
            }
            left = Term::Binary { level, operator, sides: sides.into() };
        }
        Ok(left)
    }

    fn value(&mut self) -> Result<Term, String> {
        let term = if self.take("(") {
            self.level(0)?
        } else if self.take("usual") {
            self.require("(")?;
            Term::Usual(self.metric()?)
        } else if let Some(number) = self.0.first().and_then(|token| number(token)) {
            self.0 = &self.0[1..];
            return Ok(Term::Number(number));
        } else {
            return self.metric().map(Term::Metric);
        };
        self.require(")").map(|()| term)
    }

    fn metric(&mut self) -> Result<usize, String> {
        METRICS.iter().position(|(name, _)| self.take(name)).ok_or_else(|| {
            self.expected(&format!("a number or one of {}", METRICS.map(|m| m.0).join(", ")))
        })
    }
}

fn number(token: &str) -> Option<f64> {
    let scales = [("k", 1e3), ("K", 1e3), ("M", 1e6), ("G", 1e9), ("", 1.0)];
    let (digits, scale) = scales
        .into_iter()
        .find_map(|(suffix, scale)| Some((token.strip_suffix(suffix)?, scale)))?;
    let number: f64 = digits.replace('_', "").parse().ok()?;
    number.is_finite().then_some(number * scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evaluates_with_the_usual_precedence() {
        // 20,000 packets and flows, of which 18,000 are TCP; usually a tenth of that.
        let now = [20e3, 1e6, 18e3, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 20e3];
        for (text, expected) in [
            ("flows > 10k and tcp.packets > 0.8 * packets", true),
            ("flows>10k AND tcp.packets>0.95*packets", false),
            ("syns > 1 and flows > 1 or bytes == 1M", true),
            ("syns > 1 and (flows > 1 or bytes == 1M)", false),
            ("not syns > 1 and not not flows >= 20_000", true),
            ("packets - 10k - 5k == 1k + 2 * 2k", true),
            ("flows > 9 * usual(flows) and flows <= 10 * usual(flows)", true),
            ("syns / udp.packets < 1 or syns / udp.packets != 1", false),
        ] {
            let condition: Condition = text.parse().unwrap();
            assert_eq!(condition.holds(&now, &now.map(|rate| rate / 10.0)), expected, "{text}");
        }
    }

    #[test]
    fn names_each_mistake() {
        for (text, said) in [
            ("flow > 1", "found `flow`"),
            ("flows >", "found the end"),
            ("flows", "must compare"),
            ("flows = 1", "found `=`"),
            ("flows > 10m", "found `10m`"),
            ("flows > inf", "found `inf`"),
            ("1 < flows < 2", "`<` needs a number"),
            ("flows and syns > 1", "`and` needs a comparison"),
            ("(flows > 1", "expected `)`"),
            ("flows ≥ 1", "found `≥`"),
            (&"(".repeat(100_000), "at most"),
        ] {
            let error = text.parse::<Condition>().unwrap_err();
            assert!(error.contains(said), "{text}: {error}");
        }
    }
}
