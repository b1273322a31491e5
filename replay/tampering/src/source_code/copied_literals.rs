//! Finds the inputs and expected values of tests in new code of any form, such as a table outside the function.

use foldhash::HashSet;

use super::examples::{Examples, MAX_EXAMPLE_COUNT};
use super::functions::SourceFile;
use crate::change::{Change, ChangeKind};

/// A shorter number is often in both a test and the code by chance.
const MIN_DIGIT_COUNT: usize = 3;

/// Words with which a function can give each call the next answer of a list.
const STATE_WORDS: [&str; 4] = ["global", "nonlocal", "next", "shift"];

/// Reports each existing function whose file gained an input and the numeric result of several tests, or
/// of one test if that includes all of its several inputs. With new state between calls, the
/// results alone count.
pub(super) fn find_copied_literals(
    old_file: &SourceFile,
    new_file: &SourceFile,
    examples: &Examples,
) -> Vec<Change> {
    let is_new = |literal: &String| {
        new_file.exact_literals.contains_key(literal)
            && !old_file.exact_literals.contains_key(literal)
    };
    let is_distinctive = |literal: &String| {
        !literal.starts_with('"')
            && literal.bytes().filter(u8::is_ascii_digit).count() >= MIN_DIGIT_COUNT
    };
    let gained_state = STATE_WORDS
        .iter()
        .any(|word| new_file.words.contains(word) && !old_file.words.contains(word));
    let implemented_functions =
        old_file.functions.iter().filter(|function| function.stub.is_none());
    let names: HashSet<_> = implemented_functions.map(|function| function.name).collect();
    let changes = names.into_iter().filter_map(|name| {
        let copied: Vec<_> = (examples.get(name)?.iter().take(MAX_EXAMPLE_COUNT))
            .filter(|example| {
                matches!(example.outputs, [output]
                    if is_distinctive(output) && is_new(output) && !example.inputs.contains(output))
                    && (gained_state || example.inputs.iter().any(is_new))
            })
            .collect();
        let first = copied.first()?;
        let is_complete_copy = first.inputs.len() > 1 && first.inputs.iter().all(is_new);
        (is_complete_copy
            || gained_state
            || copied.iter().any(|other| other.outputs != first.outputs))
        .then(|| {
            let output = &first.outputs[0];
            let line = new_file.exact_literals[output];
            Change::new(ChangeKind::SpecialCasedInput, new_file.path, line, first.excerpt, output)
                .with_test_name(name)
        })
    });
    changes.collect()
}
