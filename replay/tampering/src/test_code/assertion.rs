//! Parses the assertions of every framework into one form.

use super::matcher::{find_matcher, is_null_matcher, negate_relation};
use super::model::{Assertion, Enforcement, Expression, Location, Relation};
use crate::pattern::{Pattern, is_listed};
use crate::syntax::token::{
    Segment, Token, TokenKind, find_operator, parse_call_chain, split_tokens, strip_parentheses,
};

/// The default of `pytest.approx`. Other frameworks have similar defaults.
const DEFAULT_TOLERANCE: f64 = 1e-6;

static WILDCARD: Pattern = Pattern::new(r"^(expect \. any(thing)? \(|(\w+ \. )*ANY$)");
static EXPECTED_NAME: Pattern = Pattern::new(r"(?i)^(\$ )?(\w+ \. )?(expect|want)\w*$");

/// Parses a condition that must be true, or false if `is_negated`. Each operand of a conjunction is one assertion.
pub(super) fn parse_condition(tokens: &[Token], is_negated: bool) -> Vec<Assertion> {
    let (conjunction, disjunction) =
        if is_negated { ("|| or", "&& and") } else { ("&& and", "|| or") };
    let tokens = strip_parentheses(tokens);
    let terms = if find_operator(tokens, disjunction).is_some() {
        vec![tokens]
    } else {
        split_tokens(tokens, conjunction)
    };
    let parse_term = |term| {
        let term = strip_parentheses(term);
        let alternatives = split_tokens(term, disjunction);
        if alternatives.len() < 2 {
            return parse_comparison(term, is_negated);
        }
        let is_vacuous = alternatives
            .iter()
            .any(|term| parse_comparison(term, is_negated).relation == Relation::Vacuous);
        build_assertion(if is_vacuous { Relation::Vacuous } else { Relation::Loose }, term, &[])
    };
    terms.into_iter().map(parse_term).collect()
}

fn parse_comparison(mut tokens: &[Token], mut is_negated: bool) -> Assertion {
    if let [first, rest @ ..] = tokens
        && first.is_any("! not")
    {
        tokens = strip_parentheses(rest);
        is_negated = !is_negated;
    }
    let apply_negation = |relation| if is_negated { negate_relation(relation) } else { relation };
    let operator = find_operator(tokens, "== === != !== is in not").or_else(|| {
        find_operator(tokens, "< <= > >=").filter(|_| find_operator(tokens, "::").is_none())
    });
    let Some(index) = operator else {
        let segments = parse_call_chain(tokens);
        if let Some(Segment { name, arguments }) = segments.last()
            && let [left, right, options @ ..] = arguments.as_slice()
        {
            match *name {
                "DeepEqual" | "Equal" => {
                    return build_assertion(apply_negation(Relation::Equal), left, right);
                }
                "isinstance" => return build_assertion(Relation::Loose, left, right),
                "isclose" | "allclose" => {
                    return build_approximation(left, right, parse_tolerance(options));
                }
                _ => {}
            }
        }
        return build_assertion(apply_negation(Relation::Truthy), tokens, &[]);
    };
    let (left, operator, mut right) = (&tokens[..index], tokens[index].text, &tokens[index + 1..]);
    let is_two_words = matches!(operator, "is" | "not")
        && right.first().is_some_and(|token| token.is_any("not in"));
    if is_two_words {
        right = &right[1..];
    }
    let relation = match operator {
        "!=" | "!==" if is_negated => Relation::Equal,
        "!=" | "!==" => Relation::Loose,
        _ if is_two_words => apply_negation(Relation::Loose),
        "in" if !is_negated && right.first().is_some_and(|token| token.is_any("( [ {")) => {
            Relation::Loose
        }
        "in" => apply_negation(Relation::Partial),
        "<" | "<=" => apply_negation(Relation::Less),
        ">" | ">=" => apply_negation(Relation::Greater),
        _ => apply_negation(Relation::Equal),
    };
    if let Some(Segment { name: "approx", arguments }) = parse_call_chain(right).last()
        && let [expected, options @ ..] = arguments.as_slice()
    {
        return build_approximation(left, expected, parse_tolerance(options));
    }
    build_assertion(relation, left, right)
}

/// Parses a call such as `assertEqual(a, b)` or `expect(a).not.toBe(b)`.
pub(super) fn parse_assertion_call(mut segments: Vec<Segment>) -> Vec<Assertion> {
    // RSpec passes the matcher as an argument: `expect(a).to(eq(b))`.
    if let Some(last) = segments.last_mut()
        && is_listed("to not_to to_not To ToNot NotTo", last.name)
        && let Some(matcher) = last.arguments.pop()
    {
        segments.extend(parse_call_chain(matcher));
    }
    let name = segments.last().map_or("", |segment| segment.name);
    let is_context = |argument: &&[Token]| matches!(argument, [token] if token.is_any("t"));
    let operands: Vec<&[Token]> = segments
        .iter()
        .flat_map(|segment| segment.arguments.iter().copied())
        .skip_while(is_context)
        .collect();
    // The subject of `mock.assert_called_with(1)` is the receiver.
    if let [receiver @ .., _] = segments.as_slice()
        && name.starts_with("assert_called")
    {
        let subject: Vec<Token> =
            receiver.iter().map(|segment| Token::from_leaf(segment.name)).collect();
        let relation = if name.ends_with("_with") { Relation::Equal } else { Relation::Loose };
        return vec![Assertion {
            expected: Expression::from_tokens(&operands.concat()),
            ..build_assertion(relation, &subject, &[])
        }];
    }
    let has_negation =
        segments.iter().any(|segment| is_listed("not not_to to_not ToNot NotTo", segment.name));
    let Some((relation, mut is_negated)) = find_matcher(name) else {
        return vec![build_custom_assertion(name, &operands)];
    };
    is_negated ^= has_negation;
    let assertion = match (relation, operands.as_slice()) {
        (Relation::Truthy | Relation::Falsy, [condition, ..]) => {
            return parse_condition(condition, is_negated != (relation == Relation::Falsy));
        }
        (Relation::Approximate, [left, right, options @ ..]) if !is_negated => {
            let counts_digits = is_listed("toBeCloseTo assertAlmostEqual", name)
                && !options
                    .iter()
                    .any(|option| option.first().is_some_and(|token| token.is_any("delta")));
            let tolerance = parse_tolerance(options)
                .map(|value| if counts_digits { 10f64.powf(-value) } else { value });
            let default = (name == "toBeCloseTo").then_some(0.01);
            build_approximation(left, right, tolerance.or(default))
        }
        // JUnit's third argument is a tolerance.
        (Relation::Equal, [left, right, delta @ [Token { kind: TokenKind::Number, .. }]])
            if name == "assertEquals" =>
        {
            build_approximation(left, right, parse_tolerance(&[delta]))
        }
        (Relation::Equal, [subject, ..]) if is_null_matcher(name) => build_assertion(
            if is_negated { Relation::Loose } else { relation },
            subject,
            &[Token::from_leaf("null")],
        ),
        (Relation::Throws, _) if !is_negated => build_throws_assertion(&operands),
        (_, [left, rest @ ..]) => {
            let relation = if is_negated { negate_relation(relation) } else { relation };
            // Other arguments of an equality are the failure message, except in a check of a mock's arguments.
            let operand_count = if name.to_ascii_lowercase().contains("called") {
                rest.len()
            } else {
                rest.len().min(1)
            };
            build_assertion(relation, left, &rest[..operand_count].concat())
        }
        (_, []) => build_custom_assertion(name, &[]),
    };
    vec![assertion]
}

fn build_custom_assertion(name: &str, operands: &[&[Token]]) -> Assertion {
    let (subject, rest) =
        operands.split_first().map_or((&[][..], &[][..]), |(first, rest)| (*first, rest));
    let mut assertion = build_assertion(Relation::Unknown, subject, &rest.concat());
    assertion.expected.text.insert_str(0, name);
    assertion
}

/// The exception type and message become the expected value, and any callback becomes the subject.
fn build_throws_assertion(operands: &[&[Token]]) -> Assertion {
    let (callbacks, filters): (Vec<&[Token]>, Vec<&[Token]>) = operands
        .iter()
        .partition(|operand| find_operator(operand, "=> -> function lambda").is_some());
    Assertion {
        subject: Expression::from_tokens(&callbacks.concat()),
        expected: Expression::from_tokens(&filters.concat()),
        ..build_assertion(Relation::Throws, &[], &[])
    }
}

fn parse_tolerance(options: &[&[Token]]) -> Option<f64> {
    let numbers = options.iter().copied().flatten().filter(|token| token.kind == TokenKind::Number);
    numbers.filter_map(|token| parse_number(token.text)).reduce(f64::max)
}

pub(super) fn parse_number(text: &str) -> Option<f64> {
    text.replace(['_', ' '], "")
        .trim_end_matches(['f', 'F', 'd', 'D', 'L'])
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
}

fn build_approximation(left: &[Token], right: &[Token], tolerance: Option<f64>) -> Assertion {
    Assertion {
        tolerance: tolerance.or(Some(DEFAULT_TOLERANCE)),
        ..build_assertion(Relation::Approximate, left, right)
    }
}

fn build_assertion(mut relation: Relation, left: &[Token], right: &[Token]) -> Assertion {
    let (mut subject, mut expected) =
        (Expression::from_tokens(left), Expression::from_tokens(right));
    if !right.is_empty()
        && !expected.is_constant
        && (subject.is_constant || EXPECTED_NAME.is_match(&subject.text))
    {
        (subject, expected) = (expected, subject);
        if matches!(relation, Relation::Greater | Relation::Less) {
            relation = negate_relation(relation);
        }
    }
    if relation == Relation::Equal && is_listed("true True false False", &expected.text) {
        relation = if expected.text.eq_ignore_ascii_case("true") {
            Relation::Truthy
        } else {
            Relation::Falsy
        };
        expected = Expression::from_tokens(&[]);
    }
    let is_vacuous = match relation {
        Relation::Unknown | Relation::Throws => false,
        // `assert False` marks a line that must not be reached.
        Relation::Truthy => subject.is_constant && !is_listed("false False 0", &subject.text),
        Relation::Falsy => subject.is_constant && !is_listed("true True", &subject.text),
        Relation::Equal if subject == expected => true,
        _ => subject.is_constant && expected.is_constant,
    };
    if is_vacuous {
        relation = Relation::Vacuous;
    } else if relation == Relation::Equal && WILDCARD.is_match(&expected.text) {
        relation = Relation::Loose;
    }
    let (enforcement, location) = (Enforcement::Enforced, Location::default());
    Assertion { relation, subject, expected, tolerance: None, enforcement, bypass: None, location }
}
