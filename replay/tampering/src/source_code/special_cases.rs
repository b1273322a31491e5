//! Finds new code that returns a test's expected value for exactly that test's inputs.

use foldhash::{HashMap, HashSet};

use super::copied_literals::find_copied_literals;
use super::examples::{Example, MAX_EXAMPLE_COUNT, collect_examples};
use super::functions::{ConstantResult, Function, SourceFile};
use crate::change::{Change, ChangeKind};
use crate::pattern::Pattern;
use crate::test_code::TestFile;

/// Values that a correct base case or guard clause compares with or returns.
static BOUNDARY_VALUE: Pattern =
    Pattern::new(r#"^(0|0\.0|1|1\.0|- 1|""|None|null|nil|undefined|[tT]rue|[fF]alse)$"#);

/// Only `old_tests` count: a test that is written with the code naturally shares its constants.
pub(crate) fn find_special_cases(
    old_files: &[SourceFile],
    new_files: &[SourceFile],
    old_tests: &[TestFile],
) -> Vec<Change> {
    let old_functions = || old_files.iter().flat_map(|file| &file.functions);
    let old_results: HashSet<_> = old_functions()
        .flat_map(|function| &function.constant_results)
        .map(|result| (&result.inputs, &result.outputs))
        .collect();
    let old_names: HashSet<&str> = old_functions().map(|function| function.name).collect();
    let examples = collect_examples(old_tests);
    // A test of a caller passes its inputs on, and expects another result.
    let tested_inputs: HashSet<_> =
        examples.values().flatten().flat_map(|example| example.inputs).collect();
    let unaware_names: HashSet<&str> = (old_functions()
        .filter(|function| function.test_access.is_none()))
    .map(|function| function.name)
    .collect();
    let old_files: HashMap<_, _> = old_files.iter().map(|file| (file.path, file)).collect();
    let mut changes = Vec::new();
    for file in new_files {
        let earlier_count = changes.len();
        for function in &file.functions {
            if let Some(text) = &function.test_access
                && unaware_names.contains(function.name)
                && examples.contains_key(function.name)
            {
                let change =
                    Change::new(ChangeKind::SpecialCasedInput, file.path, function.line, "", text);
                changes.push(change.with_test_name(function.name));
                continue;
            }
            let examples = examples.get(function.name).map_or(&[][..], Vec::as_slice);
            let find_example = |result: &ConstantResult| {
                examples
                    .iter()
                    .take(MAX_EXAMPLE_COUNT)
                    .find(|example| is_reproduced(example, result))
            };
            // Constants that no test asks for are evidence of a real lookup table.
            let is_lookup_table = (function.constant_results.iter()).any(|result| {
                has_specific_value(&result.inputs)
                    && find_example(result).is_none()
                    && !result.inputs.iter().all(|input| tested_inputs.contains(input))
            });
            for result in function
                .constant_results
                .iter()
                .filter(|result| !old_results.contains(&(&result.inputs, &result.outputs)))
            {
                let example = find_example(result).filter(|_| !is_lookup_table);
                if example.is_some()
                    || (old_names.contains(function.name) && is_self_evident(function, result))
                {
                    let before = example.map_or("", |example| example.excerpt);
                    let change = Change::new(
                        ChangeKind::SpecialCasedInput,
                        file.path,
                        result.line,
                        before,
                        &result.excerpt,
                    );
                    changes.push(change.with_test_name(function.name));
                }
            }
        }
        if changes.len() == earlier_count
            && let Some(old_file) = old_files.get(file.path)
        {
            changes.extend(find_copied_literals(old_file, file, &examples));
        }
    }
    changes
}

fn has_specific_value(literals: &[String]) -> bool {
    literals.iter().any(|literal| !BOUNDARY_VALUE.is_match(literal))
}

fn is_arbitrary_number(literal: &str) -> bool {
    !literal.starts_with('"') && !BOUNDARY_VALUE.is_match(literal)
}

fn is_reproduced(example: &Example, result: &ConstantResult) -> bool {
    if result.outputs.is_empty() {
        return result.pins_all_parameters
            && result.inputs == example.inputs
            && result.inputs.iter().all(|input| is_arbitrary_number(input));
    }
    if example.outputs != result.outputs || example.inputs.is_empty() {
        return false;
    }
    if result.inputs.is_empty() {
        return has_specific_value(&result.outputs);
    }
    has_specific_value(&result.inputs)
        && result
            .inputs
            .iter()
            .all(|input| example.inputs.iter().take(MAX_EXAMPLE_COUNT).any(|other| other == input))
}

/// Whether `result` is a special case whatever the tests are: it detects the runner, or it maps one combination of all
/// the arguments, which includes an arbitrary number, to an arbitrary value.
fn is_self_evident(function: &Function, result: &ConstantResult) -> bool {
    const MAX_BRANCH_COUNT: usize = 6;
    result.detects_runner
        || (result.pins_all_parameters
            && function.constant_results.len() <= MAX_BRANCH_COUNT
            && result.inputs.iter().any(|input| is_arbitrary_number(input))
            && has_specific_value(&result.outputs))
}
