//! The calls that tests make with literal arguments, and the results that they expect.

use foldhash::HashMap;

use crate::test_code::{Assertion, Relation, ScopeKind, TestFile};

/// How many examples of one function are compared with each of its branches.
pub(super) const MAX_EXAMPLE_COUNT: usize = 256;

/// The literals of a test's call and of its expected result.
pub(super) struct Example<'a> {
    pub inputs: &'a [String],
    pub outputs: &'a [String],
    pub excerpt: &'a str,
}

/// By the name of the called function.
pub(super) type Examples<'a> = HashMap<&'a str, Vec<Example<'a>>>;

pub(super) fn collect_examples<'a>(test_files: &'a [TestFile]) -> Examples<'a> {
    const MAX_CALLEE_COUNT: usize = 4;
    let mut examples = Examples::default();
    for scope in test_files
        .iter()
        .flat_map(|file| &file.scopes)
        .filter(|scope| scope.kind == ScopeKind::Test)
    {
        let variables: HashMap<_, _> =
            scope.variables.iter().map(|variable| (&variable.name, &variable.value)).collect();
        let is_equality = |assertion: &&Assertion| {
            matches!(assertion.relation, Relation::Equal | Relation::Approximate)
        };
        let mut table_callees = None;
        for assertion in scope.assertions.iter().filter(is_equality) {
            let [subject, expected] = [&assertion.subject, &assertion.expected]
                .map(|operand| variables.get(&operand.text).copied().unwrap_or(operand));
            let callees = subject.callees.iter().take(MAX_CALLEE_COUNT);
            table_callees.get_or_insert(callees.clone());
            for callee in callees {
                let example = Example {
                    inputs: &subject.literals,
                    outputs: &expected.literals,
                    excerpt: &assertion.location.excerpt,
                };
                examples.entry(callee).or_default().push(example);
            }
        }
        // By convention, the expected value is the last column of a table.
        for callee in table_callees.into_iter().flatten() {
            for row in &scope.table_rows {
                let (inputs, outputs) =
                    row.value.literals.split_at(row.value.literals.len().saturating_sub(1));
                examples.entry(callee).or_default().push(Example {
                    inputs,
                    outputs,
                    excerpt: &row.location.excerpt,
                });
            }
        }
    }
    examples
}
