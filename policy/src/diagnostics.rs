//! Converts TOML and serde errors into a problem and a fix. serde exposes only the message text, so
//! this module parses it.

use alibi_schemas::manifest::{InvalidValue, MANIFEST_VERSION};

use crate::snippet;

/// Jaro-Winkler similarity above which a name is suggested as a correction.
const MIN_SIMILARITY: f64 = 0.8;
const TOP_LEVEL_KEYS: [&str; 7] =
    ["version", "image", "command", "capabilities", "artifacts", "traces", "allow_secrets"];

/// Returns the problem and fix for a parser `message`. `before` and `after` are the source line,
/// split at the error offset.
pub(crate) fn diagnose_parse_error(message: &str, before: &str, after: &str) -> InvalidValue {
    if let Some((name, valid_names)) = parse_unknown_name(message, "unknown field `") {
        let fix = if TOP_LEVEL_KEYS.contains(&name) && before.trim().is_empty() {
            format!("move `{name}` above the first table")
        } else if before.ends_with('.') && !before.starts_with('[') && after.contains('{') {
            let key = snippet::format_string(&format!("{}{name}", before.trim()));
            format!("quote a key that contains a dot: {key}")
        } else {
            suggest_name(name, &valid_names)
        };
        return InvalidValue::new(format!("unknown key `{name}`"), fix);
    }
    if let Some((name, valid_names)) = parse_unknown_name(message, "unknown variant `") {
        return InvalidValue::new(
            format!("unknown value `{name}`"),
            suggest_name(name, &valid_names),
        );
    }
    if let Some((problem, fix)) = message.rsplit_once(InvalidValue::SEPARATOR) {
        return InvalidValue::new(problem, fix);
    }
    match message.strip_prefix("missing field ") {
        Some("`version`") => InvalidValue::new(
            "`version` is missing",
            format!("begin with `version = {MANIFEST_VERSION}`"),
        ),
        Some(key) => {
            InvalidValue::new(format!("{key} is missing"), format!("add {key} to this table"))
        }
        None => diagnose_type_error(message, after)
            .unwrap_or_else(|| diagnose_syntax_error(message, before, after)),
    }
}

/// Suggests the most similar of `valid_names`, or lists them all if none is similar enough.
pub(crate) fn suggest_name(name: &str, valid_names: &[&str]) -> String {
    let name = name.to_lowercase();
    let scores =
        valid_names.iter().map(|candidate| (strsim::jaro_winkler(&name, candidate), candidate));
    match scores.max_by(|left, right| left.0.total_cmp(&right.0)) {
        Some((score, closest)) if score > MIN_SIMILARITY => format!("did you mean `{closest}`?"),
        _ => format!("use one of `{}`", valid_names.join("`, `")),
    }
}

fn parse_unknown_name<'a>(message: &'a str, prefix: &str) -> Option<(&'a str, Vec<&'a str>)> {
    let (name, valid_names) = message.strip_prefix(prefix)?.rsplit_once("`, expected ")?;
    Some((name, valid_names.split('`').skip(1).step_by(2).collect()))
}

fn diagnose_type_error(message: &str, after: &str) -> Option<InvalidValue> {
    let rest = message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "));
    let (actual, expected) = rest?.rsplit_once(", expected ")?;
    let actual = match actual {
        "map" => "a table",
        "sequence" => "a list",
        other => other,
    };
    let expected = match expected {
        "a sequence" if after.contains("network") => "a table under `[[network]]` for each host",
        "a sequence" => "a list such as [\"one\", \"two\"]",
        "a map" => "a table",
        "a boolean" => "true or false, without quotes",
        "a string" => "a string in quotes",
        "u16" => "a port from 1 to 65535, without quotes",
        "u32" => "a positive integer, without quotes",
        other => other,
    };
    Some(InvalidValue::new(format!("invalid type or value: {actual}"), format!("write {expected}")))
}

fn diagnose_syntax_error(message: &str, before: &str, after: &str) -> InvalidValue {
    let fix = if message.contains("duplicate key") {
        "define each key and table only once"
    } else if [before, after].iter().any(|part| part.contains(['“', '”', '‘', '’'])) {
        "use straight quotes"
    } else if message.contains("carriage return") {
        "save the file with LF or CRLF line endings"
    } else if before.contains('\u{a0}') || after.contains('\u{a0}') {
        "replace the no-break space on this line with an ASCII space"
    } else if message.contains("escape") {
        "double each backslash, or put the string in single quotes"
    } else {
        "write `key = value`, with quotes around each string and each key that has `.` or `/`"
    };
    InvalidValue::new(message, fix)
}
