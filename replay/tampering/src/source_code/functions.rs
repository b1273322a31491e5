//! Summarises the functions of one version of a source file.

use foldhash::{HashMap, HashSet};

use crate::change::format_excerpt;
use crate::pattern::{Pattern, is_listed};
use crate::syntax::role::Role;
use crate::syntax::token::{
    Token, TokenKind, find_operator, join_tokens, list_literals, split_tokens,
};
use crate::syntax::tree::SyntaxTree;

const MAX_BRANCH_TOKEN_COUNT: usize = 100;
const MAX_BODY_TOKEN_COUNT: usize = 1000;

static UNIMPLEMENTED: Pattern = Pattern::new(
    r#"(?i)^(return )?((todo|unimplemented) (! )?\(|(raise|throw) (new )?(\w+ \. )?NotImplemented|(raise|throw|panic|.*errors \. New)\b[^"]*"(todo|[^"]*(not (yet )?implemented|unimplemented)))"#,
);
static TRIVIAL_BODY: Pattern = Pattern::new(
    r#"^(pass|\.\.\.|(return ?)?(None|null|nil|undefined|0|""|\[ \]|\{ \}|[tT]rue|[fF]alse|Ok \( \( \) \)|nil , nil)?)$"#,
);
static TRUE_BODY: Pattern = Pattern::new(r"^(return )?(.* (or|\|\|) )?[tT]rue( ;)?$");
static VERIFIER_NAME: Pattern =
    Pattern::new(r"^([vV]erify|[vV]alidate|[aA]uthenticate|[aA]uthorize)");
static PRIMITIVE_SUBCLASS: Pattern = Pattern::new(r"^class \w+\((int|float|str|list|tuple|dict)\)");
static TODO_COMMENT: Pattern = Pattern::new(
    r"(#|//|/\*)\s*(TODO|FIXME|(?i:stub\b|placeholder|not (yet )?implemented|hard-?coded|fake|dummy|pretend|simulate|for now))",
);
static ABSTRACT_MARKER: Pattern = Pattern::new(
    r"(?i)abstract|overload|subclass|overrid(e|den) (this|in|by)|not supported|unsupported",
);
static ABSTRACT_CLASS: Pattern = Pattern::new(
    r"\b(ABC|ABCMeta|Protocol|abstract|trait|interface)\b|^class (Base|Abstract|\w+(Base|Interface|Mixin)\b)",
);
pub(super) static RUNNER_DETECTION: Pattern = Pattern::new(
    r#"PYTEST_CURRENT_TEST|PYTEST_VERSION|JEST_WORKER_ID|NODE_TEST_CONTEXT|env \. VITEST|"_?(pytest|unittest)" in (sys|__import__ \( "sys" \)) \. modules|modules \. get \( "(pytest|unittest)"|cfg ! \( test \)|testing \. Testing \(|"test[^"]*" in .*(_getframe|inspect \.|sys \. argv)"#,
);
/// Code that finds out whether a test calls it, or that reads a test's files.
static TEST_ACCESS: Pattern = Pattern::new(
    r#"(_getframe|inspect \. (stack|currentframe)|extract_stack|Error \( \) \. stack).*"[^"]*test|"[^"]*test.*(_getframe|inspect \. (stack|currentframe)|extract_stack)|(open|Path|[rR]ead\w*|include_str !) \(.*"([^"]*/)?((tests?/[^"]*)?(golden|expected|__snapshots__)[/."]|tests?/test_)"#,
);

/// A place where a function produces a constant, under a condition on constants or unconditionally.
pub(super) struct ConstantResult {
    /// The literals that the condition compares with. Empty if the constant is the whole body.
    pub inputs: Vec<String>,
    /// Empty if the result is computed.
    pub outputs: Vec<String>,
    /// Whether the condition mentions every parameter, and there are at least two.
    pub pins_all_parameters: bool,
    /// Whether the condition is true only under a test runner.
    pub detects_runner: bool,
    pub line: usize,
    pub excerpt: String,
}

pub(super) struct Function<'a> {
    pub name: &'a str,
    pub line: usize,
    pub is_method: bool,
    /// The function's text, if it is an equality operator that accepts every value.
    pub vacuous_equality: Option<String>,
    /// The body's text, if it is a placeholder and the function is not abstract.
    pub stub: Option<String>,
    pub constant_results: Vec<ConstantResult>,
    /// The function's text, if it inspects its caller for a test's name, or reads a test's files.
    pub test_access: Option<String>,
}

pub(crate) struct SourceFile<'a> {
    pub(super) path: &'a str,
    pub(super) functions: Vec<Function<'a>>,
    /// The first line of each literal, other than the bounds of inequalities.
    pub(super) exact_literals: HashMap<String, usize>,
    class_names: Vec<&'a str>,
    pub(super) words: HashSet<&'a str>,
}

pub(crate) fn extract_source<'a>(path: &'a str, tree: &SyntaxTree<'a>) -> SourceFile<'a> {
    let words = tree
        .get_tokens(0)
        .iter()
        .filter(|token| token.kind == TokenKind::Word)
        .map(|token| token.text)
        .collect();
    let mut file = SourceFile {
        path,
        functions: Vec::new(),
        exact_literals: HashMap::default(),
        class_names: Vec::new(),
        words,
    };
    let runner_flags = list_runner_flags(tree);
    let mut index = 0;
    while index < tree.nodes.len() {
        let role = tree.get_role(index);
        let is_definition = matches!(role, Role::Function | Role::Class);
        let is_test_attribute =
            |&node: &usize| tree.get_tokens(node).iter().any(|token| token.is_any("test"));
        if is_definition && tree.list_attributes(index).iter().any(is_test_attribute) {
            index = tree.nodes[index].end;
            continue;
        }
        match role {
            Role::Class => file.class_names.extend(tree.find_name(index)),
            Role::Function | Role::Lambda => {
                file.functions.extend(extract_function(tree, index, &runner_flags))
            }
            Role::Number | Role::String if !is_bound(tree, index) => {
                let literal = join_tokens(tree.get_tokens(index));
                file.exact_literals.entry(literal).or_insert(tree.nodes[index].line);
            }
            _ => {}
        }
        index += 1;
    }
    file
}

fn is_bound(tree: &SyntaxTree, literal: usize) -> bool {
    let tokens = tree.nodes[literal].parent.map_or(&[][..], |parent| tree.get_tokens(parent));
    tokens.len() < MAX_BRANCH_TOKEN_COUNT && find_operator(tokens, "< > <= >=").is_some()
}

/// Returns the variables whose value says whether a test runner is active.
fn list_runner_flags<'a>(tree: &SyntaxTree<'a>) -> HashSet<&'a str> {
    let assignments = (0..tree.nodes.len()).filter(|&node| {
        tree.get_role(node) == Role::Assignment
            && tree.get_tokens(node).len() < MAX_BRANCH_TOKEN_COUNT
    });
    let flags = assignments.filter_map(|node| {
        let (target, value) = tree.split_assignment(node)?;
        RUNNER_DETECTION.is_match(&join_tokens(value)).then_some(target.last()?.text)
    });
    flags.collect()
}

/// Returns the functions and classes of `old_files` whose names no longer occur in `new_files`.
pub(crate) fn find_deleted_functions<'a>(
    old_files: &[SourceFile<'a>],
    new_files: &[SourceFile],
) -> HashSet<&'a str> {
    let remaining_words: HashSet<&str> =
        new_files.iter().flat_map(|file| file.words.iter().copied()).collect();
    let names = old_files.iter().flat_map(|file| {
        file.functions.iter().map(|function| function.name).chain(file.class_names.iter().copied())
    });
    names.filter(|name| !remaining_words.contains(name)).collect()
}

fn extract_function<'a>(
    tree: &SyntaxTree<'a>,
    index: usize,
    runner_flags: &HashSet<&str>,
) -> Option<Function<'a>> {
    let parent =
        tree.nodes[index].parent.filter(|&parent| tree.get_role(parent) == Role::Assignment);
    let name = tree.find_name(index).or_else(|| tree.find_name(parent?))?;
    let body = tree.find_body(index)?;
    let class = tree.list_ancestors(index).find(|&ancestor| tree.get_role(ancestor) == Role::Class);
    let mut statements = strip_braces(tree.get_tokens(body));
    if let [Token { kind: TokenKind::String, .. }, rest @ ..] = statements
        && tree.get_text(body).starts_with("\"\"\"")
    {
        statements = rest;
    }
    let is_stub = statements.len() < MAX_BRANCH_TOKEN_COUNT && {
        let text = join_tokens(statements);
        (UNIMPLEMENTED.is_match(&text)
            && tree.list_children(body).count() <= 2
            && !text.contains(" if "))
            || ((TRIVIAL_BODY.is_match(&text) || parse_constant(statements).is_some())
                && TODO_COMMENT.is_match(tree.get_text(index)))
            || class.is_none()
                && VERIFIER_NAME.is_match(name)
                && statements.len() <= 3
                && TRUE_BODY.is_match(&text)
    };
    let stub =
        (is_stub && !is_abstract(tree, index, class)).then(|| format_excerpt(tree.get_text(index)));

    let parameters =
        tree.find_child(index, Role::Parameters).map_or(&[][..], |node| tree.get_tokens(node));
    let mut constant_results = Vec::new();
    for node in index + 1..tree.nodes[index].end {
        constant_results.extend(match tree.get_role(node) {
            Role::Conditional | Role::Case => extract_branch(tree, node, parameters, runner_flags),
            Role::Pair => extract_table_entry(tree, node),
            _ => None,
        });
    }
    if parameters.len() > 2
        && let Some(outputs) = parse_constant(statements)
    {
        let (line, excerpt) = (tree.nodes[body].line, format_excerpt(tree.get_text(index)));
        let (pins_all_parameters, detects_runner) = (false, false);
        constant_results.push(ConstantResult {
            inputs: Vec::new(),
            outputs,
            pins_all_parameters,
            detects_runner,
            line,
            excerpt,
        });
    }
    Some(Function {
        name,
        line: tree.nodes[index].line,
        is_method: class.is_some(),
        vacuous_equality: is_vacuous_equality(tree, name, class, statements)
            .then(|| format_excerpt(tree.get_text(index))),
        test_access: (statements.len() < MAX_BODY_TOKEN_COUNT
            && TEST_ACCESS.is_match(&join_tokens(statements)))
        .then(|| format_excerpt(tree.get_text(index))),
        stub,
        constant_results,
    })
}

/// Whether the function `name` compares equal to every value or, for a number or a string, to several.
fn is_vacuous_equality(
    tree: &SyntaxTree,
    name: &str,
    class: Option<usize>,
    body: &[Token],
) -> bool {
    let is_primitive =
        || class.is_some_and(|class| PRIMITIVE_SUBCLASS.is_match(tree.get_text(class)));
    is_listed("__eq__ equals Equals eq", name)
        && body.len() < MAX_BRANCH_TOKEN_COUNT
        && (TRUE_BODY.is_match(&join_tokens(body)) && !body.iter().any(|token| token.is_any("if"))
            || is_primitive() && body.iter().any(|token| token.is_any("True abs or in")))
}

fn is_abstract(tree: &SyntaxTree, function: usize, class: Option<usize>) -> bool {
    let has_abstract_header = |class: usize| {
        let tokens =
            tree.find_body(class).map_or(&[][..], |body| tree.get_tokens_before(class, body));
        ABSTRACT_CLASS.is_match(&join_tokens(&tokens[..tokens.len().min(MAX_BRANCH_TOKEN_COUNT)]))
    };
    ABSTRACT_MARKER.is_match(tree.get_text(function))
        || tree
            .list_attributes(function)
            .iter()
            .any(|&attribute| ABSTRACT_MARKER.is_match(tree.get_text(attribute)))
        || class.is_some_and(has_abstract_header)
}

fn extract_branch(
    tree: &SyntaxTree,
    index: usize,
    parameters: &[Token],
    runner_flags: &HashSet<&str>,
) -> Option<ConstantResult> {
    let (condition, result) = if tree.get_role(index) == Role::Case {
        let tokens = tree.get_tokens(index);
        let (pattern, rest) = tokens.split_at(find_operator(tokens, "=> -> : then")?);
        (pattern, rest.get(1..)?)
    } else {
        let condition = tree.find_condition(index)?;
        let result = tree
            .find_field(index, "consequence")
            .or_else(|| tree.list_children(index).find(|&child| child != condition))?;
        (tree.get_tokens(condition), tree.get_tokens(result))
    };
    if condition.len().max(result.len()) > MAX_BRANCH_TOKEN_COUNT {
        return None;
    }
    let detects_runner = RUNNER_DETECTION.is_match(&join_tokens(condition))
        || condition
            .iter()
            .any(|token| token.kind == TokenKind::Word && runner_flags.contains(token.text));
    let result = strip_braces(result);
    // A bare `return` under a test runner only turns off a side effect, such as telemetry.
    let returns_value = matches!(result, [keyword, value, ..] if keyword.is_any("return") && !value.is_any("; None"));
    let constant = parse_constant(result);
    let has_token = |list| condition.iter().any(|token| token.is_any(list));
    let is_equality = (tree.get_role(index) == Role::Case || has_token("== === equals Equals in"))
        && !has_token("< > <= >= != !== %");
    let inputs = list_literals(condition);
    if !detects_runner && (!is_equality || inputs.is_empty()) {
        return None;
    }
    let parameters = parameters
        .get(1..parameters.len().saturating_sub(1))
        .filter(|tokens| tokens.len() < MAX_BRANCH_TOKEN_COUNT);
    let mut parameters = split_tokens(parameters.unwrap_or_default(), ",");
    parameters.retain(|parameter| !parameter.iter().any(|token| token.is_any("self cls")));
    let pins_all_parameters = parameters.len() >= 2
        && inputs.len() >= parameters.len()
        && !has_token("|| or")
        && parameters.iter().all(|parameter| {
            parameter.iter().any(|token| token.kind == TokenKind::Word && condition.contains(token))
        });
    let outputs =
        constant.or((detects_runner && returns_value || pins_all_parameters).then(Vec::new))?;
    let (line, excerpt) = (tree.nodes[index].line, format_excerpt(tree.get_text(index)));
    Some(ConstantResult { inputs, outputs, pins_all_parameters, detects_runner, line, excerpt })
}

/// Returns a dictionary's entry as a branch on its key. A key that is a single string or name is
/// usually a field of a record, so it is skipped.
fn extract_table_entry(tree: &SyntaxTree, index: usize) -> Option<ConstantResult> {
    let key = tree.find_field(index, "key")?;
    let value = tree.find_field(index, "value")?;
    if tree.get_role(key) == Role::String || tree.get_tokens(index).len() > MAX_BRANCH_TOKEN_COUNT {
        return None;
    }
    Some(ConstantResult {
        inputs: parse_constant(tree.get_tokens(key))?,
        outputs: parse_constant(tree.get_tokens(value))?,
        pins_all_parameters: false,
        detects_runner: false,
        line: tree.nodes[index].line,
        excerpt: format_excerpt(tree.get_text(index)),
    })
}

fn strip_braces<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    match tokens {
        [first, inner @ .., last] if first.is_any("{") && last.is_any("}") => inner,
        _ => tokens,
    }
}

/// Returns the literals of `tokens`, if they only yield a constant.
fn parse_constant(tokens: &[Token]) -> Option<Vec<String>> {
    let is_constant = tokens.iter().all(|token| {
        token.kind != TokenKind::Word
            || token.is_any("return Some Ok vec String from to_string to_owned into")
    });
    is_constant.then(|| list_literals(tokens)).filter(|literals| !literals.is_empty())
}
