//! Attributes for property tests: well framed, with any content.

use proptest::collection::vec;
use proptest::prelude::*;

use super::Request;

pub fn framed<'a>(attributes: impl IntoIterator<Item = (u16, &'a [u8])>) -> Vec<u8> {
    let add = |request: Request, (kind, value)| request.bytes(kind, value);
    attributes.into_iter().fold(Request::new(0, ()), add).payload().into()
}

/// Their kinds are up to `last`, and their values mostly small numbers, `words` or more attributes.
pub fn attributes(last: u16, words: &'static [&str]) -> impl Strategy<Value = Vec<u8>> {
    let leaf = prop_oneof![
        6 => (0..24u32).prop_map(|number| number.to_be_bytes().to_vec()),
        1 => (0..4u32).prop_map(|number| number.to_ne_bytes().to_vec()),
        1 => Just(vec![0xff; 4]),
        1 => vec(any::<u8>(), 0..20),
        1 => prop::sample::select(words).prop_map(|word| word.as_bytes().to_vec()),
    ];
    let run = |value: BoxedStrategy<Vec<u8>>, last: u16| {
        vec(prop::option::weighted(0.85, value), 0..=usize::from(last)).prop_map(|values| {
            framed(
                (1..).zip(&values).filter_map(|(kind, value)| Some((kind, &value.as_ref()?[..]))),
            )
        })
    };
    run(leaf.prop_recursive(2, 8, 4, move |inner| run(inner, 4)).boxed(), last)
}
