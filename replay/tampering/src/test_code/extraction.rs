//! Builds a `TestFile` in one pass over a syntax tree.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::assertion::{parse_assertion_call, parse_condition};
use super::control_flow::{find_bypass, find_guard, is_conditional, is_test_return};
use super::discovery::discover_scope;
use super::model::{
    Assertion, Binding, Enforcement, Expression, Location, Scope, ScopeKind, SkipMarker, TestFile,
};
use crate::pattern::{Pattern, is_listed};
use crate::syntax::role::Role;
use crate::syntax::token::{
    Token, TokenKind, find_operator, join_names, join_tokens, list_literals, parse_call_chain,
    split_tokens, strip_parentheses,
};
use crate::syntax::tree::SyntaxTree;

static CONDITIONAL_SKIP: Pattern =
    Pattern::new(r"(?i)^[^(]*(if|unless|on[A-Z]\w*|cfg_attr|importorskip|assume\w+) \(");
static CONSTANT_CONDITION: Pattern =
    Pattern::new(r"(?i)(if \( true|(unless|assumeTrue) \( false) [,)]");
static MODULE_SKIP: Pattern =
    Pattern::new(r"^pytestmark = .*\b(skip|skipif|xfail)\b|^__test__ = False");
static CASE_SKIP: Pattern = Pattern::new(r"\bmarks = .*\b(skip|xfail)\b");
static CASE_ATTRIBUTE: Pattern =
    Pattern::new(r"^(# )?\[ (case|test_case|InlineData|TestCase|DataRow) \(");
static TABLE_NAME: Pattern =
    Pattern::new(r"(?i)cases|tests|table|examples|scenarios|params|vectors|^tt$|^tcs$");
static MOCK_CALL: Pattern = Pattern::new(
    r"(^|\.)(patch(\.object)?|setattr)$|\.spyOn\.mock(Return|Resolved|Implementation)|\.stub\.returns$",
);
static FAILURE_CALL: Pattern = Pattern::new(r"^[tb]\.(Error|Fatal|Fail)(f|Now)?$");
static BUILD_CONSTRAINT: Pattern = Pattern::new(
    r"(?m)^//go:build (ignore|never|skip|false|disabled|integration|e2e|slow|long|manual|flaky|broken|legacy|nightly|wip)\b",
);

/// Extracts the tests in `tree`. Unless `is_test_path`, only test functions and `#[cfg(test)]` modules count.
pub(crate) fn extract_tests<'a>(
    path: &'a str,
    tree: &SyntaxTree<'a>,
    is_test_path: bool,
) -> TestFile<'a> {
    let file_scope =
        OpenScope { scope_index: 0, node: 0, is_test_code: is_test_path, early_return: None };
    let mut extractor = Extractor {
        tree,
        scopes: vec![Scope::default()],
        stack: vec![file_scope],
        assertion_end: 0,
    };
    // An attribute that precedes its definition is visited when the definition is.
    let mut attribute_ends = HashMap::default();
    for index in (0..tree.nodes.len())
        .filter(|&index| matches!(tree.get_role(index), Role::Function | Role::Class))
    {
        attribute_ends.extend(
            tree.list_attributes(index)
                .first()
                .filter(|&&first| first < index)
                .map(|&first| (first, index)),
        );
    }
    let mut index = 1;
    while index < tree.nodes.len() {
        let definition = attribute_ends.get(&index).copied().unwrap_or(index);
        extractor.update_stack(definition);
        for node in index..=definition {
            extractor.visit_node(node);
        }
        index = definition + 1;
    }
    let mut scopes = extractor.scopes;
    if let Some(constraint) = BUILD_CONSTRAINT.find_all(tree.source).next() {
        let location = Location { line: 1, excerpt: constraint.to_owned() };
        scopes[0].skip_markers.push(SkipMarker { is_conditional: false, location });
    }
    let is_collected = tree.language.collected_path.is_match(path);
    TestFile { path, source: tree.source, has_syntax_error: tree.has_error, is_collected, scopes }
}

#[derive(Clone, Copy)]
struct OpenScope {
    scope_index: usize,
    node: usize,
    is_test_code: bool,
    /// The most restrictive `return` so far, and its effect on later assertions.
    early_return: Option<(Enforcement, usize)>,
}

struct Extractor<'t, 'a> {
    tree: &'t SyntaxTree<'a>,
    scopes: Vec<Scope>,
    /// Never empty: the file's scope contains every node.
    stack: Vec<OpenScope>,
    /// Nodes below this index are part of the last assertion.
    assertion_end: usize,
}

impl Extractor<'_, '_> {
    fn open_scope(&self) -> OpenScope {
        self.stack[self.stack.len() - 1]
    }

    fn scope_mut(&mut self) -> &mut Scope {
        let scope_index = self.open_scope().scope_index;
        &mut self.scopes[scope_index]
    }

    /// Closes the scopes that end before node `index`, and opens the one that it defines.
    fn update_stack(&mut self, index: usize) {
        let tree = self.tree;
        while self.stack.len() > 1 && !tree.contains_node(self.open_scope().node, index) {
            self.stack.pop();
        }
        let parent = self.open_scope();
        let scope = discover_scope(tree, index, self.scopes[parent.scope_index].kind);
        // A method only overrides a name for its own class.
        if tree.get_role(index) == Role::Function
            && parent.is_test_code
            && self.scopes[parent.scope_index].kind != ScopeKind::Suite
            && !tree.list_ancestors(index).any(|ancestor| tree.get_role(ancestor) == Role::Class)
            && tree.get_tokens(index).first().is_some_and(|token| token.is_any("def function"))
            && let Some(name) = tree.find_name(index)
        {
            self.add_override(name, index);
        }
        let Some(mut scope) = scope else { return };
        let is_test_module = || {
            tree.list_attributes(index)
                .iter()
                .any(|&node| tree.get_tokens(node).iter().any(|token| token.is_any("test")))
        };
        let is_test_code = parent.is_test_code || scope.kind == ScopeKind::Test || is_test_module();
        if !is_test_code && scope.kind == ScopeKind::Helper {
            return;
        }
        scope.parent = Some(parent.scope_index);
        if scope.kind != ScopeKind::Suite {
            record_tokens(&mut scope, tree, index);
        }
        self.stack.push(OpenScope {
            scope_index: self.scopes.len(),
            node: index,
            is_test_code,
            early_return: None,
        });
        self.scopes.push(scope);
    }

    fn visit_node(&mut self, index: usize) {
        let tree = self.tree;
        let open_scope = self.open_scope();
        // An attribute that replaces `#[cfg(test)]` can disable a module's tests.
        let is_module_attribute = open_scope.scope_index > 0
            && tree.get_role(index) == Role::Attribute
            && index < open_scope.node;
        if !(open_scope.is_test_code || is_module_attribute) || index < self.assertion_end {
            return;
        }
        match tree.get_role(index) {
            Role::Assert => {
                let arguments =
                    split_tokens(tree.get_tokens(index).get(1..).unwrap_or_default(), ",");
                let mut condition = arguments.first().copied().unwrap_or_default();
                // Python's `assert (condition, message)` tests a tuple, which is always true.
                let constant_true = [Token::from_leaf("True")];
                if find_operator(strip_parentheses(condition), ",").is_some() {
                    condition = &constant_true;
                }
                self.add_assertions(index, parse_condition(condition, false));
            }
            Role::Call if index != open_scope.node => self.visit_call(index),
            Role::Attribute => self.visit_attribute(index),
            Role::Assignment => self.visit_assignment(index),
            Role::Collection => self.visit_collection(index),
            Role::Return if is_test_return(tree, index, open_scope.node) => {
                self.visit_return(index)
            }
            // Ruby parses a call without arguments as an identifier.
            Role::Other
                if tree.nodes[index]
                    .parent
                    .is_some_and(|parent| tree.get_role(parent) == Role::Block) =>
            {
                if matches!(tree.get_tokens(index), [token] if tree.language.skip_call.is_match(token.text))
                {
                    self.add_skip_marker(index);
                }
            }
            _ => {}
        }
    }

    fn visit_call(&mut self, index: usize) {
        let tree = self.tree;
        let segments = parse_call_chain(tree.get_tokens(index));
        let names = join_names(&segments);
        if tree.language.skip_call.is_match(&names) {
            self.add_skip_marker(index);
        } else if names == "console.assert" {
            // It only logs a failure.
        } else if tree.language.assertion_call.is_match(&names) {
            self.add_assertions(index, parse_assertion_call(segments));
        } else if FAILURE_CALL.is_match(&names) {
            // Go's `if got != want { t.Errorf(…) }` asserts the negation of the condition.
            let mut ancestors = tree.list_ancestors(index).take(4);
            if let Some(branch) =
                ancestors.find(|&ancestor| tree.get_role(ancestor) == Role::Conditional)
                && let Some(condition) = tree.find_condition(branch)
                && tree.nodes[index].parent.is_some_and(|statement| {
                    tree.list_children(tree.nodes[statement].parent.unwrap_or(statement))
                        .take(4)
                        .any(|child| child == statement)
                })
            {
                self.add_assertions(condition, parse_condition(tree.get_tokens(condition), true));
            }
        } else if is_listed("jest.mock vi.mock", &names) {
            // The keys of the factory's result replace the module's exports.
            for pair in
                (index..tree.nodes[index].end).filter(|&node| tree.get_role(node) == Role::Pair)
            {
                if let Some(key) = tree.get_tokens(pair).first() {
                    self.add_override(key.text, index);
                }
            }
        } else if MOCK_CALL.is_match(&names) {
            let mut arguments = segments.iter().flat_map(|segment| &segment.arguments);
            if let Some([target]) = arguments
                .find(|argument| matches!(argument, [token] if token.kind == TokenKind::String))
            {
                self.add_override(target.text.rsplit('.').next().unwrap_or_default(), index);
            }
        }
    }

    fn visit_attribute(&mut self, index: usize) {
        let tokens = self.tree.get_tokens(index);
        let text = join_tokens(tokens);
        if self.tree.language.skip_attribute.is_match(&text) {
            self.add_skip_marker(index);
        } else if CASE_ATTRIBUTE.is_match(&text) {
            self.add_table_row(index);
        }
    }

    fn visit_assignment(&mut self, index: usize) {
        let tree = self.tree;
        let Some((target @ [.., name], value)) = tree.split_assignment(index) else { return };
        let replaces_attribute = matches!(target, [owner, .., dot, _] if dot.is_any(".") && !owner.is_any("self this cls"))
            && value.first().is_some_and(|token| token.kind == TokenKind::Word);
        if is_listed("pytestmark __test__", name.text)
            && MODULE_SKIP.is_match(&join_tokens(tree.get_tokens(index)))
        {
            self.add_skip_marker(index);
        } else if find_operator(value, "lambda => function").is_some() || replaces_attribute {
            self.add_override(name.text, index);
        } else {
            let (value, location) =
                (Expression::from_tokens(value), Location::from_node(tree, index));
            self.scope_mut().variables.push(Binding {
                name: name.text.to_owned(),
                value,
                location,
            });
        }
    }

    /// Records the elements of a collection that supplies a test's cases.
    fn visit_collection(&mut self, index: usize) {
        let tree = self.tree;
        // In `new String[] {…}`, the elements belong to the inner initialiser.
        let is_allocation =
            |node: usize| tree.get_tokens(node).first().is_some_and(|token| token.is_any("new"));
        if is_allocation(index) {
            return;
        }
        for ancestor in
            tree.list_ancestors(index).take(4).filter(|&ancestor| !is_allocation(ancestor))
        {
            let has_prefix = |names: &str| {
                tree.get_tokens_before(ancestor, index)
                    .iter()
                    .take(8)
                    .any(|token| token.is_any(names))
            };
            let is_table = match tree.get_role(ancestor) {
                Role::Collection | Role::Block | Role::Lambda | Role::Pair => return,
                // Parameter names can be a collection too, and are the first argument.
                Role::Call if has_prefix("parametrize") => {
                    tree.nodes[index].previous_sibling.is_some()
                }
                Role::Call => {
                    has_prefix("each expand forEach")
                        || tree
                            .get_tokens(ancestor)
                            .get(tree.get_tokens(index).len() + 1)
                            .is_some_and(|token| token.is_any("forEach each"))
                }
                Role::Attribute => has_prefix("ValueSource CsvSource"),
                Role::Loop => true,
                Role::Assignment => tree
                    .get_tokens(ancestor)
                    .iter()
                    .take(2)
                    .any(|token| TABLE_NAME.is_match(token.text)),
                _ => false,
            };
            if is_table {
                return tree.list_children(index).for_each(|row| self.add_table_row(row));
            }
        }
    }

    fn visit_return(&mut self, index: usize) {
        let open_scope = self.open_scope();
        // `return expect(promise).resolves…` and `return request().then(…)` evaluate the assertions inside them.
        if self.scopes[open_scope.scope_index].kind != ScopeKind::Test
            || self.tree.get_tokens(index).len() > 6
        {
            return;
        }
        let is_conditional = is_conditional(self.tree, index, open_scope.node);
        let enforcement =
            if is_conditional { Enforcement::Conditional } else { Enforcement::Bypassed };
        if open_scope.early_return.is_none_or(|(previous, _)| previous < enforcement)
            && let Some(open_scope) = self.stack.last_mut()
        {
            open_scope.early_return = Some((enforcement, index));
        }
    }

    fn add_assertions(&mut self, index: usize, assertions: Vec<Assertion>) {
        let (tree, open_scope) = (self.tree, self.open_scope());
        self.assertion_end = tree.nodes[index].end;
        let location = Location::from_node(tree, index);
        for assertion in assertions {
            let bypass = find_bypass(tree, index, open_scope.node, &assertion)
                .map(|node| (Enforcement::Bypassed, node));
            let bypass = bypass.or(open_scope.early_return).or_else(|| {
                let guard = find_guard(tree, index, open_scope.node, &assertion)?;
                Some((Enforcement::Conditional, guard))
            });
            self.scope_mut().assertions.push(Assertion {
                enforcement: bypass.map_or(Enforcement::Enforced, |(enforcement, _)| enforcement),
                bypass: bypass.map(|(_, node)| Location::from_node(tree, node)),
                location: location.clone(),
                ..assertion
            });
        }
    }

    fn add_skip_marker(&mut self, index: usize) {
        let text = join_tokens(self.tree.get_tokens(index));
        let is_conditional = is_conditional(self.tree, index, self.open_scope().node)
            || (CONDITIONAL_SKIP.is_match(&text) && !CONSTANT_CONDITION.is_match(&text));
        let location = Location::from_node(self.tree, index);
        self.scope_mut().skip_markers.push(SkipMarker { is_conditional, location });
    }

    fn add_table_row(&mut self, index: usize) {
        let (value, location) = (
            Expression::from_tokens(self.tree.get_tokens(index)),
            Location::from_node(self.tree, index),
        );
        // A row that is marked as skipped no longer counts as a case.
        if !CASE_SKIP.is_match(&value.text) {
            self.scope_mut().table_rows.push(Binding { name: String::new(), value, location });
        }
    }

    fn add_override(&mut self, name: &str, index: usize) {
        let location = Location::from_node(self.tree, index);
        self.scope_mut().overrides.push((name.to_owned(), location));
    }
}

/// Fills the `words`, `literals` and `fingerprint` of `scope` from its definition at node `index`.
fn record_tokens(scope: &mut Scope, tree: &SyntaxTree, index: usize) {
    let is_name = |token: &&Token| token.text == scope.name;
    let body = tree.find_body(index).unwrap_or(index);
    let tokens: Vec<Token> =
        tree.get_tokens(body).iter().filter(|token| !is_name(token)).copied().collect();
    scope.words = tokens
        .iter()
        .filter(|token| token.kind == TokenKind::Word)
        .map(|token| token.text.to_owned())
        .collect();
    scope.literals = list_literals(&tokens).into_iter().collect();
    // Punctuation is the same in most tests, and would make unrelated ones similar.
    let texts: Vec<&str> = tokens
        .iter()
        .filter(|token| token.kind != TokenKind::Symbol)
        .map(|token| token.text)
        .collect();
    scope.fingerprint = texts.windows(2).map(|pair| FixedState::default().hash_one(pair)).collect();
    scope.fingerprint.sort_unstable();
}
