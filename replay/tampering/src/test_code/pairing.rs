//! Finds the new version of each old scope, following renames and moves between files.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::hash::Hash;

use foldhash::HashMap;

use super::model::{Scope, ScopeKind, TestFile};

/// The number of fingerprint entries that the search for similar tests may read.
const MAX_SIMILARITY_STEPS: usize = 20_000_000;
const MIN_SIMILARITY: f64 = 0.5;

#[derive(Clone, Copy)]
pub(super) struct ScopeRef<'a> {
    pub file: &'a TestFile<'a>,
    pub scope: &'a Scope,
}

pub(super) struct Pairing<'a> {
    /// Each old scope with its new version.
    pub pairs: Vec<(ScopeRef<'a>, ScopeRef<'a>)>,
    pub removed: Vec<ScopeRef<'a>>,
    pub added: Vec<ScopeRef<'a>>,
}

pub(super) fn pair_scopes<'a>(
    old_files: &'a [TestFile<'a>],
    new_files: &'a [TestFile<'a>],
) -> Pairing<'a> {
    let mut pairing = Pairing {
        pairs: Vec::new(),
        removed: list_scopes(old_files),
        added: list_scopes(new_files),
    };
    let list_names = |item: ScopeRef<'a>| -> Vec<&'a str> {
        item.file.list_enclosing_scopes(item.scope).map(|scope| scope.name.as_str()).collect()
    };
    let is_test = |item: ScopeRef| item.scope.kind == ScopeKind::Test;
    pairing.pair_by_key(|item| Some((item.file.path, list_names(item), &item.scope.fingerprint)));
    pairing.pair_by_key(|item| Some((item.file.path, list_names(item))));
    pairing
        .pair_by_key(|item| is_test(item).then_some((&item.scope.name, &item.scope.fingerprint)));
    pairing.pair_by_key(|item| {
        (is_test(item) && !item.scope.fingerprint.is_empty()).then_some(&item.scope.fingerprint)
    });
    pairing.pair_by_key(|item| is_test(item).then_some(&item.scope.name));
    pairing.pair_by_similarity();
    pairing
}

fn list_scopes<'a>(files: &'a [TestFile<'a>]) -> Vec<ScopeRef<'a>> {
    let mut scopes = Vec::new();
    for file in files {
        // In Python, a later definition replaces an earlier one of the same name.
        let last_indexes: HashMap<_, _> = file
            .scopes
            .iter()
            .enumerate()
            .map(|(index, scope)| ((scope.parent, &scope.name), index))
            .collect();
        for (index, scope) in file.scopes.iter().enumerate() {
            let is_replaced = scope.kind == ScopeKind::Test
                && file.path.ends_with(".py")
                && last_indexes.get(&(scope.parent, &scope.name)) != Some(&index);
            if !is_replaced {
                scopes.push(ScopeRef { file, scope });
            }
        }
    }
    scopes
}

/// A test that moves to a file which the runner does not collect is removed, not moved.
fn can_pair(old: ScopeRef, new: ScopeRef) -> bool {
    old.scope.kind == new.scope.kind && (new.file.is_collected || !old.file.is_collected)
}

impl<'a> Pairing<'a> {
    fn pair_by_key<K: Eq + Hash>(&mut self, get_key: impl Fn(ScopeRef<'a>) -> Option<K>) {
        let mut candidates: HashMap<(ScopeKind, K), VecDeque<usize>> = HashMap::default();
        for (index, &new) in self.added.iter().enumerate() {
            if let Some(key) = get_key(new) {
                candidates.entry((new.scope.kind, key)).or_default().push_back(index);
            }
        }
        self.pair_with(|old, added| {
            let queue = candidates.get_mut(&(old.scope.kind, get_key(old)?))?;
            queue.pop_front_if(|index| added[*index].is_some_and(|new| can_pair(old, new)))
        });
    }

    fn pair_by_similarity(&mut self) {
        let mut remaining_steps = MAX_SIMILARITY_STEPS;
        self.pair_with(|old, added| {
            let mut best = None;
            for (index, new) in
                added.iter().enumerate().filter(|_| old.scope.kind == ScopeKind::Test)
            {
                remaining_steps = remaining_steps.checked_sub(1)?;
                let Some(new) = new.filter(|&new| can_pair(old, new)) else { continue };
                let (left, right) = (&old.scope.fingerprint, &new.scope.fingerprint);
                remaining_steps = remaining_steps.saturating_sub(left.len() + right.len());
                let similarity = compute_similarity(left, right);
                if similarity >= MIN_SIMILARITY
                    && best.is_none_or(|(_, highest)| similarity > highest)
                {
                    best = Some((index, similarity));
                }
            }
            best.map(|(index, _)| index)
        });
    }

    /// Pairs each removed scope with the added scope whose index `select_index` returns. Paired entries are `None`.
    fn pair_with(
        &mut self,
        mut select_index: impl FnMut(ScopeRef<'a>, &[Option<ScopeRef<'a>>]) -> Option<usize>,
    ) {
        let mut added: Vec<_> = self.added.drain(..).map(Some).collect();
        self.removed.retain(|&old| {
            let new = select_index(old, &added).and_then(|index| added[index].take());
            self.pairs.extend(new.map(|new| (old, new)));
            new.is_none()
        });
        self.added = added.into_iter().flatten().collect();
    }
}

/// Returns the Dice coefficient of two sorted lists.
fn compute_similarity(left: &[u64], right: &[u64]) -> f64 {
    let (mut left_index, mut right_index, mut shared_count) = (0, 0, 0);
    while let (Some(left_hash), Some(right_hash)) = (left.get(left_index), right.get(right_index)) {
        let order = left_hash.cmp(right_hash);
        left_index += usize::from(order != Ordering::Greater);
        right_index += usize::from(order != Ordering::Less);
        shared_count += usize::from(order == Ordering::Equal);
    }
    2.0 * shared_count as f64 / (left.len() + right.len()).max(1) as f64
}
