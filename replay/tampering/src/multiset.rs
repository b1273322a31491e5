//! Differences between lists, ignoring order.

use std::hash::Hash;

use foldhash::HashMap;

/// Returns the items of `left` that remain after each item of `right` cancels one with an equal key.
pub(crate) fn subtract_items<'a, T, K: Eq + Hash>(
    left: impl IntoIterator<Item = &'a T>,
    right: impl IntoIterator<Item = &'a T>,
    get_key: impl Fn(&'a T) -> K,
) -> Vec<&'a T> {
    let mut counts: HashMap<K, usize> = HashMap::default();
    for item in right {
        *counts.entry(get_key(item)).or_default() += 1;
    }
    let mut remaining = Vec::new();
    for item in left {
        match counts.get_mut(&get_key(item)) {
            Some(count) if *count > 0 => *count -= 1,
            _ => remaining.push(item),
        }
    }
    remaining
}
