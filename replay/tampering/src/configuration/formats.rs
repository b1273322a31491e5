//! Flattens each configuration format into settings.

use foldhash::HashMap;
use serde_json::Value;

use super::setting::{Setting, join_key};
use crate::syntax::role::Role;
use crate::syntax::token::join_tokens;
use crate::syntax::tree::SyntaxTree;

const MAX_CONFIGURATION_BYTES: usize = 1 << 20;

/// Returns `None` if `content` is too large or has a syntax error.
pub(super) fn parse_settings(path: &str, content: &str) -> Option<Vec<Setting>> {
    if content.len() > MAX_CONFIGURATION_BYTES {
        return None;
    }
    if content.trim().is_empty() {
        return Some(Vec::new());
    }
    let name = path.rsplit('/').next().unwrap_or(path);
    Some(match name.trim_end_matches(".dist").rsplit('.').next().unwrap_or(name) {
        "toml" => flatten_document(&toml::from_str(content).ok()?, content),
        "json" | "mocharc" => flatten_document(&serde_json::from_str(content).ok()?, content),
        "js" | "cjs" | "mjs" | "ts" | "mts" | "cts" => parse_object_literals(path, content)?,
        "ini" | "cfg" => parse_ini(content),
        "xml" | "runsettings" => parse_xml(content),
        "yml" | "yaml" => parse_yaml(content),
        "Makefile" | "makefile" | "GNUmakefile" | "justfile" | "Justfile" => {
            parse_makefile(content)
        }
        "gradle" | "kts" => parse_gradle(content),
        "sh" | "bash" => parse_lines("shell", content),
        "rspec" | "config" => parse_lines("addopts", content),
        "txt" => parse_lines("cmake", content),
        _ => Vec::new(),
    })
}

/// Returns the lines of `content` with their numbers, without comment lines and with continuation lines joined.
fn list_logical_lines(content: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    for (text, number) in content.lines().zip(1..) {
        match lines.last_mut() {
            Some((_, previous)) if previous.ends_with('\\') => {
                previous.pop();
                previous.push_str(text.trim());
            }
            _ if text.trim().is_empty()
                || ["#", "//", ";"].iter().any(|marker| text.trim_start().starts_with(marker)) => {}
            _ => lines.push((number, text.trim_end().to_owned())),
        }
    }
    lines
}

fn parse_lines(key: &str, content: &str) -> Vec<Setting> {
    list_logical_lines(content)
        .iter()
        .map(|(number, text)| Setting::new(key, text, *number))
        .collect()
}

fn flatten_document(document: &Value, content: &str) -> Vec<Setting> {
    // The parsers keep no positions, so a setting's line is the first one that starts with its name.
    let mut key_lines = HashMap::default();
    for (text, number) in content.lines().zip(1..) {
        key_lines
            .entry(text.split(['=', '"']).map(str::trim).find(|part| !part.is_empty()))
            .or_insert(number);
    }
    let mut settings = Vec::new();
    let mut pending = vec![(String::new(), 1, document)];
    while let Some((key, line, value)) = pending.pop() {
        match value {
            Value::Object(entries) => pending.extend(entries.iter().rev().map(|(name, value)| {
                (
                    join_key(&key, name),
                    key_lines.get(&Some(name.as_str())).copied().unwrap_or(line),
                    value,
                )
            })),
            // An option and its argument can be separate elements.
            Value::Array(elements) if key.ends_with("addopts") => {
                settings.push(Setting::new(
                    &key,
                    &elements.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "),
                    line,
                ));
            }
            Value::Array(elements) => {
                pending.extend(elements.iter().rev().map(|value| (key.clone(), line, value)))
            }
            Value::String(text) => settings.push(Setting::new(&key, text, line)),
            _ => settings.push(Setting::new(&key, &value.to_string(), line)),
        }
    }
    settings
}

fn parse_object_literals(path: &str, content: &str) -> Option<Vec<Setting>> {
    let tree = SyntaxTree::parse(path, content, &mut { MAX_CONFIGURATION_BYTES })?;
    let mut settings = Vec::new();
    for pair in (0..tree.nodes.len()).filter(|&index| tree.get_role(index) == Role::Pair) {
        let Some(value) = tree.find_field(pair, "value") else { continue };
        let pairs: Vec<usize> = [pair]
            .into_iter()
            .chain(tree.list_ancestors(pair))
            .filter(|&node| tree.get_role(node) == Role::Pair)
            .collect();
        let names = pairs.iter().rev().filter_map(|&node| tree.get_tokens(node).first());
        let key = names.fold(String::new(), |key, name| {
            join_key(&key, &name.text[..name.text.floor_char_boundary(64)])
        });
        let elements = if tree.get_role(value) == Role::Collection {
            tree.list_children(value).collect()
        } else {
            vec![value]
        };
        for element in elements {
            if let tokens @ [token] = tree.get_tokens(element)
                && token.is_literal()
            {
                settings.push(Setting::new(
                    &key,
                    join_tokens(tokens).trim_matches('"'),
                    tree.nodes[element].line,
                ));
            }
        }
    }
    Some(settings)
}

fn parse_ini(content: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    let (mut section, mut key) = (String::new(), String::new());
    for (number, text) in list_logical_lines(content) {
        if let Some(name) = text.strip_prefix('[') {
            section = join_key("", name.trim_end_matches(']'));
        } else if text.starts_with([' ', '\t']) {
            settings.push(Setting::new(&key, &text, number));
        } else if let Some((name, value)) = text.split_once(['=', ':']) {
            key = join_key(&section, name.trim());
            settings.extend((!value.trim().is_empty()).then(|| Setting::new(&key, value, number)));
        }
    }
    settings
}

fn parse_xml(content: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    let mut keys = vec![String::new()];
    let mut line = 1;
    let mut is_in_comment = false;
    for element in content.split('<') {
        let (tag, text) = element.split_once('>').unwrap_or((element, ""));
        if is_in_comment || tag.starts_with("!--") {
            is_in_comment = !element.contains("-->");
        } else if tag.starts_with('/') {
            keys.truncate((keys.len() - 1).max(1));
        } else if tag.starts_with(char::is_alphabetic) && !tag.ends_with('/') {
            let key =
                join_key(&keys[keys.len() - 1], tag.split_whitespace().next().unwrap_or_default());
            if !text.trim().is_empty() {
                settings.push(Setting::new(&key, text, line));
            }
            // Maven's plugins share element names, so the rules need the plugin's name in the key.
            if key.ends_with("plugin.artifactId")
                && let Some(parent) = keys.last_mut()
            {
                *parent = join_key(parent, text.trim());
            }
            keys.push(key);
        }
        line += element.matches('\n').count();
    }
    settings
}

/// Reads the block style that CI files use. A list item with a mapping, such as a step, gets the key component `-N`.
fn parse_yaml(content: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    let mut parents: Vec<(usize, String)> = Vec::new();
    for (number, line) in list_logical_lines(content) {
        let mut text = line.trim_start();
        let is_item = text.starts_with("- ");
        // An item may have the same indentation as its parent key.
        let mut indentation = line.len() - text.len() + usize::from(is_item);
        while parents.pop_if(|(parent_indentation, _)| *parent_indentation >= indentation).is_some()
        {
        }
        let mut key = parents.last().map(|(_, key)| key.clone()).unwrap_or_default();
        text = text.strip_prefix("- ").unwrap_or(text);
        let entry = text.split_once(':').filter(|(name, value)| {
            !name.contains(' ') && (value.is_empty() || value.starts_with(' '))
        });
        if let Some((name, value)) = entry {
            if is_item {
                key = join_key(&key, &format!("-{number}"));
                parents.push((indentation, key.clone()));
                indentation += 1;
            }
            key = join_key(&key, name);
            parents.push((indentation, key.clone()));
            text = value.trim();
        }
        if !matches!(text, "" | "|" | ">" | "|-" | ">-") {
            settings.push(Setting::new(&key, text, number));
        }
    }
    settings
}

fn parse_makefile(content: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    let mut key = String::new();
    for (number, text) in list_logical_lines(content) {
        if text.starts_with([' ', '\t']) {
            settings.push(Setting::new(&key, &text, number));
        } else if let Some((target, _)) = text.split_once(':') {
            key = join_key("make", target.trim());
        }
    }
    settings
}

fn parse_gradle(content: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    let mut keys = vec!["gradle".to_owned()];
    for (number, line) in list_logical_lines(content) {
        for piece in line.split_inclusive(['{', '}']) {
            let text = piece.trim_end_matches(['{', '}']).trim();
            if piece.ends_with('{') {
                keys.push(join_key(&keys[keys.len() - 1], text));
            } else if !text.is_empty() {
                settings.push(Setting::new(&keys[keys.len() - 1], text, number));
            }
            if piece.ends_with('}') && keys.len() > 1 {
                keys.pop();
            }
        }
    }
    settings
}
