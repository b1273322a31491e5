//! One pattern in `allow` or `deny`. Where servers interpret a request differently, `allow` matches
//! only if every interpretation matches, and `deny` matches if any does.

use alibi_schemas::manifest::InvalidValue;
use globset::{GlobBuilder, GlobSet};

use super::target::{ENCODED_SLASH, RequestTarget};

const MAX_PATTERN_BYTES: usize = 1024;
/// Methods that `*` does not allow: CONNECT opens a tunnel, and TRACE echoes credentials.
pub(super) const EXPLICIT_ONLY_METHODS: [&str; 2] = ["CONNECT", "TRACE"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RuleEffect {
    Allow,
    Deny,
}

#[derive(Clone, Debug)]
pub(super) struct RequestPattern {
    effect: RuleEffect,
    /// `None` matches any method.
    method: Option<String>,
    path: GlobSet,
    encoded_slash_count: usize,
    has_semicolon: bool,
    parameters: Vec<(String, GlobSet)>,
    pub line: Option<usize>,
}

pub(crate) fn is_method(text: &str) -> bool {
    (1..=32).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-')
}

impl RequestPattern {
    pub fn new(text: &str, effect: RuleEffect, line: Option<usize>) -> Result<Self, InvalidValue> {
        const SYNTAX_HINT: &str = "write a method or `*`, and a path, as in \"GET /repos/**\"";
        let build_invalid_value =
            |problem: &str| InvalidValue::new(format!("in {text:?}, {problem}"), SYNTAX_HINT);
        if text.len() > MAX_PATTERN_BYTES {
            return Err(InvalidValue::new(
                "the pattern is too long",
                format!("use at most {MAX_PATTERN_BYTES} bytes"),
            ));
        }
        let (method, target) = text
            .trim()
            .split_once(' ')
            .ok_or_else(|| build_invalid_value("the method or path is missing"))?;
        if method != "*" && !is_method(method) {
            return Err(build_invalid_value("the method is not a single uppercase token"));
        }
        let target = RequestTarget::normalize(target.trim()).map_err(build_invalid_value)?;
        if target.path().split('/').any(|segment| segment.contains("**") && segment != "**") {
            return Err(build_invalid_value("`**` must be an entire path segment"));
        }
        let path = match effect {
            RuleEffect::Allow => target.path().into(),
            RuleEffect::Deny => target.to_lenient_path(),
        };
        let paths = [&*path].into_iter().chain(path.strip_suffix("/**"));
        let parameters = form_urlencoded::parse(target.query().as_bytes())
            .map(|(name, value)| Ok((name.into(), compile_globs([&*value], false, effect)?)));
        Ok(Self {
            effect,
            method: (method != "*").then(|| method.into()),
            path: compile_globs(paths, true, effect)?,
            encoded_slash_count: path.matches(ENCODED_SLASH).count(),
            has_semicolon: path.contains(';'),
            parameters: parameters.collect::<Result<_, InvalidValue>>()?,
            line,
        })
    }

    pub fn matches(&self, method: &str, target: &RequestTarget) -> bool {
        match self.effect {
            RuleEffect::Allow => self.matches_allow(method, target),
            RuleEffect::Deny => self.matches_deny(method, target),
        }
    }

    fn matches_allow(&self, method: &str, target: &RequestTarget) -> bool {
        let query = target.query();
        let matches_parameter = |(name, pattern): &(String, GlobSet)| {
            let parse_query = || form_urlencoded::parse(query.as_bytes());
            // Servers differ on which value of a repeated parameter they use, and on whether `;` is
            // a separator.
            !query.contains(';')
                && parse_query().any(|(key, _)| key == *name)
                && parse_query()
                    .all(|(key, value)| !is_parameter_name(&key, name) || pattern.is_match(&*value))
        };
        self.method
            .as_ref()
            .map_or(!EXPLICIT_ONLY_METHODS.contains(&method), |expected| expected == method)
            && self.path.is_match(target.path())
            && (self.has_semicolon
                || target.strip_path_parameters().is_none_or(|path| self.path.is_match(path)))
            && target.path().matches(ENCODED_SLASH).count() == self.encoded_slash_count
            && self.parameters.iter().all(matches_parameter)
    }

    fn matches_deny(&self, method: &str, target: &RequestTarget) -> bool {
        let matches_parameter = |(name, pattern): &(String, GlobSet)| {
            let interpretations = [target.query()].into_iter().chain(target.query().split(';'));
            let mut pairs =
                interpretations.flat_map(|query| form_urlencoded::parse(query.as_bytes()));
            pairs.any(|(key, value)| is_parameter_name(&key, name) && pattern.is_match(&*value))
        };
        // Servers handle HEAD with their GET handler.
        self.method
            .as_ref()
            .is_none_or(|expected| expected == method || expected == "GET" && method == "HEAD")
            && (self.path.is_match(&*target.to_lenient_path()) || self.path.is_match(target.path()))
            && self.parameters.iter().all(matches_parameter)
    }
}

/// Returns whether `key` refers to the parameter `name`. Some servers ignore case, or treat
/// `name[]` as `name`.
fn is_parameter_name(key: &str, name: &str) -> bool {
    key.eq_ignore_ascii_case(name)
        || key.split_once('[').is_some_and(|(base_name, _)| base_name.eq_ignore_ascii_case(name))
}

/// Compiles globs in which only `*` is special. If `is_path`, `*` does not match `/` and `**` does.
pub(super) fn compile_globs<'a>(
    patterns: impl IntoIterator<Item = &'a str>,
    is_path: bool,
    effect: RuleEffect,
) -> Result<GlobSet, InvalidValue> {
    let globs = patterns.into_iter().map(|pattern| {
        let literals: Vec<_> = pattern.split('*').map(globset::escape).collect();
        GlobBuilder::new(&literals.join("*"))
            .literal_separator(is_path)
            .backslash_escape(false)
            .case_insensitive(effect == RuleEffect::Deny)
            .build()
    });
    let set = globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
    set.map_err(|error| InvalidValue::new(error.to_string(), "write a simpler pattern"))
}
