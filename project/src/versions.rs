//! Finds the tool versions that a project pins, and evaluates version requirements.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::files::ProjectFiles;

/// A tool's names in images, features and `.tool-versions`, its package, and the number of version
/// components that identify a release series.
const TOOLS: [(&[&str], &str, usize); 5] = [
    (&["node", "nodejs", "javascript-node", "typescript-node"], "nodejs", 1),
    (&["python"], "python", 2),
    (&["rust"], "rust", 2),
    (&["go", "golang"], "go", 2),
    (&["java", "openjdk", "eclipse-temurin"], "openjdk", 1),
];
const VERSION_FILES: [(&str, &str); 5] = [
    ("node", ".nvmrc"),
    ("node", ".node-version"),
    ("python", ".python-version"),
    ("go", ".go-version"),
    ("java", ".java-version"),
];

pub(crate) fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a valid constant")
}

/// Returns the numeric components of the first version in `text`.
pub(crate) fn parse_version(text: &str) -> Vec<u32> {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"[0-9]{1,4}(\.[0-9]{1,4}){0,2}"));
    let version = PATTERN.find(text).map_or("", |item| item.as_str());
    version.split('.').filter_map(|component| component.parse().ok()).collect()
}

pub(crate) fn format_version(components: &[u32]) -> String {
    Vec::from_iter(components.iter().map(u32::to_string)).join(".")
}

/// Returns whether a release in `series`, such as `[3, 12]`, can satisfy `requirement`, which has
/// the syntax of npm, Poetry or PEP 440.
pub(crate) fn is_series_allowed(requirement: &str, series: &[u32]) -> bool {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"(-\s|[<>=!~^]*)\s*v?([0-9][0-9.]*)(\s+-)?"));
    let requirement = requirement.replace(" - ", " -- ");
    requirement.split("||").any(|alternative| {
        PATTERN.captures_iter(alternative).all(|captures| {
            let bound = parse_version(&captures[2]);
            let length = bound.len().min(series.len());
            let ordering = series[..length].cmp(&bound[..length]);
            let has_later_patch = bound[length..].iter().any(|component| *component > 0);
            let operator = if captures.get(3).is_some() { ">=" } else { captures[1].trim() };
            match operator {
                ">" if bound.len() == series.len() => ordering.is_gt(),
                ">" | ">=" => ordering.is_ge(),
                "<" => ordering.is_lt() || ordering.is_eq() && has_later_patch,
                "<=" | "-" => ordering.is_le(),
                "!=" => ordering.is_ne() || bound.len() > series.len(),
                "^" => ordering.is_ge() && bound.first() == series.first(),
                "~=" if bound.len() <= 2 => ordering.is_ge() && bound.first() == series.first(),
                _ => ordering.is_eq(),
            }
        })
    })
}

/// The release series that version files and the development container select, by package. `None`
/// means that the container has the tool, without a version.
pub(crate) struct PinnedVersions(BTreeMap<&'static str, Option<Vec<u32>>>);

impl PinnedVersions {
    pub fn read(files: &ProjectFiles, directory: &str) -> Self {
        let mut versions = Self(BTreeMap::new());
        for directory in [directory, ""] {
            for (tool, name) in VERSION_FILES {
                let text = files.read_text(directory, name).unwrap_or_default();
                if let Some(line) = text.lines().find(|line| !line.starts_with('#')) {
                    versions.add_version(tool, line);
                }
            }
            for line in files.read_text(directory, ".tool-versions").unwrap_or_default().lines() {
                let (tool, version) = line.trim().split_once([' ', '\t']).unwrap_or_default();
                versions.add_version(tool, version);
            }
        }
        let locations = [(".devcontainer", "devcontainer.json"), ("", ".devcontainer.json")];
        if let Some(config) =
            locations.iter().find_map(|(directory, name)| files.read_json(directory, name))
        {
            versions.add_container_versions(&config);
        }
        versions
    }

    pub fn get_version(&self, package: &str) -> Option<&[u32]> {
        self.0.get(package)?.as_deref()
    }

    pub fn list_packages(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    fn add_container_versions(&mut self, config: &serde_json::Value) {
        for (reference, options) in config["features"].as_object().into_iter().flatten() {
            let version = options["version"].as_str().or(options.as_str()).unwrap_or_default();
            self.add_version(split_reference(reference).0, version);
        }
        let image = config["image"].as_str().unwrap_or_default();
        let (name, tag) = split_reference(image);
        let mut numbers = tag.split('-').filter(|part| part.starts_with(char::is_numeric));
        // In a tag such as `1-3.12-bookworm`, the first number is the version of the image itself.
        let version =
            if image.contains("devcontainers/") { numbers.next_back() } else { numbers.next() };
        self.add_version(name, version.filter(|text| text.len() > 1).unwrap_or_default());
    }

    fn add_version(&mut self, tool: &str, text: &str) {
        let Some((_, package, length)) = TOOLS.iter().find(|(names, ..)| names.contains(&tool))
        else {
            return;
        };
        let mut version = parse_version(text);
        // Java 8 is also written 1.8.
        if *package == "openjdk" && version.first() == Some(&1) {
            version.remove(0);
        }
        let entry = self.0.entry(package).or_default();
        if entry.is_none() {
            *entry = version.get(..*length).map(Into::into);
        }
    }
}

/// Returns the last path component and the tag of an OCI reference.
fn split_reference(reference: &str) -> (&str, &str) {
    let name = reference.split('@').next().and_then(|name| name.rsplit('/').next());
    let name = name.unwrap_or_default();
    name.split_once(':').unwrap_or((name, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requirements_select_release_series() {
        let cases: [(&str, &[u32], bool); 14] = [
            (">=3.9", &[3, 12], true),
            (">=3.8,<3.12", &[3, 12], false),
            (">= 3.8, < 3.12.4", &[3, 12], true),
            ("^3.9", &[3, 12], true),
            ("~3.9", &[3, 12], false),
            ("~=3.9", &[3, 12], true),
            ("~=3.9.2", &[3, 12], false),
            ("==3.11.*", &[3, 11], true),
            (">=3.7,!=3.12.1,<4", &[3, 12], true),
            ("^20.19 || >=22.12", &[26], true),
            ("20.x", &[26], false),
            ("18 - 22", &[20], true),
            ("18 - 22", &[24], false),
            ("*", &[26], true),
        ];
        for (requirement, series, expected) in cases {
            assert_eq!(
                is_series_allowed(requirement, series),
                expected,
                "{requirement} {series:?}"
            );
        }
    }
}
