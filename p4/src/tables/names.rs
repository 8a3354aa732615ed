//! P4's dotted names, of which any ending that is unique will do.

fn ends_in(name: &str, ending: &str) -> bool {
    name.strip_suffix(ending).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// The shortest ending of each name that no other has, and that is not `reserved`.
pub fn shortest<'a>(names: &[&'a str], reserved: &str) -> Vec<&'a str> {
    let is_unique = |ending: &&str| {
        *ending != reserved && names.iter().filter(|name| ends_in(name, ending)).count() == 1
    };
    let shorten = |name: &&'a str| {
        name.rmatch_indices('.').map(|(dot, _)| &name[dot + 1..]).find(is_unique).unwrap_or(name)
    };
    names.iter().map(shorten).collect()
}

/// The place among `names` of the one that `typed` stands for. `what` is their kind.
pub fn find(what: &str, names: &[&str], typed: &str) -> Result<usize, String> {
    if let Some(place) = names.iter().position(|name| *name == typed) {
        return Ok(place);
    }
    let short = shortest(names, "");
    let places: Vec<usize> = (0..names.len()).filter(|&at| ends_in(names[at], typed)).collect();
    match places[..] {
        [place] => Ok(place),
        [] if names.is_empty() => Err(format!("there is no {what} `{typed}`, nor any other")),
        [] => {
            let likeness = |name: &&&str| (100.0 * strsim::jaro_winkler(name, typed)) as u32;
            let nearest = short.iter().max_by_key(likeness).filter(|name| likeness(name) > 85);
            let hint = nearest.map(|name| format!(" (did you mean `{name}`?)")).unwrap_or_default();
            Err(format!("there is no {what} `{typed}`{hint}; expected one of {}", short.join(", ")))
        }
        _ => {
            let choices: Vec<&str> = places.iter().map(|&at| short[at]).collect();
            Err(format!("the {what} `{typed}` could be {}", choices.join(" or ")))
        }
    }
}
