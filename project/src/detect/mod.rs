//! Runs the detector of each language.

mod fixtures;
mod go;
mod java;
mod node;
mod python;
mod rust;

use std::path::Path;

use alibi_schemas::manifest::Registry;

use crate::files::{ProjectFiles, split_path};
use crate::plan::ProjectPlan;
use crate::versions::{PinnedVersions, compile_regex, format_version};

type Detector = fn(&ProjectFiles, &str, &PinnedVersions, &mut ProjectPlan);

/// The files that mark a project, and its detector.
const DETECTORS: [(&[&str], Detector); 5] = [
    (&python::MARKER_NAMES, python::detect_project),
    (&["package.json"], node::detect_project),
    (&["Cargo.toml"], rust::detect_project),
    (&["go.mod", "go.work"], go::detect_project),
    (&java::MARKER_NAMES, java::detect_project),
];
/// A dependency that is built against a system library or tool, and the Debian package for it.
const SYSTEM_DEPENDENCIES: [(&str, &str); 7] = [
    ("psycopg2", "libpq-dev"),
    ("psycopg", "libpq-dev"),
    ("pq-sys", "libpq-dev"),
    ("mysqlclient", "default-libmysqlclient-dev"),
    ("clang-sys", "libclang-dev"),
    ("cmake", "cmake"),
    ("prost-build", "protobuf-compiler"),
];

/// Returns what the project in `root` needs. A file that cannot be read gives a warning.
pub fn detect_project(root: &Path) -> ProjectPlan {
    let files = ProjectFiles::scan(root);
    let mut plan = ProjectPlan::default();
    for (marker_names, detect) in DETECTORS {
        for directory in files.find_project_directories(marker_names) {
            detect(&files, directory, &PinnedVersions::read(&files, directory), &mut plan);
        }
    }
    add_pinned_tools(&PinnedVersions::read(&files, ""), &mut plan);
    add_system_packages(&files, &mut plan);
    if !plan.is_empty() {
        plan.allowed_secrets = fixtures::list_secret_fixtures(root).unwrap_or_default();
    }
    plan.warnings.extend(files.into_warnings());
    plan
}

/// Adds the tools that the project pins, but has no package file for.
fn add_pinned_tools(versions: &PinnedVersions, plan: &mut ProjectPlan) {
    for package in versions.list_packages() {
        if plan.toolchain.contains_key(package) {
            continue;
        }
        plan.add_tool(package, versions.get_version(package).map_or("*".into(), format_version));
        plan.descriptions.push(format!("a pinned {package}"));
        plan.registries.insert(match package {
            "nodejs" => Registry::Npm,
            "python" => Registry::Pypi,
            "rust" => Registry::Crates,
            "go" => Registry::Go,
            _ => Registry::Maven,
        });
    }
}

fn add_system_packages(files: &ProjectFiles, plan: &mut ProjectPlan) {
    let name_pattern = compile_regex(r#"(?m)^(?:name = ")?([a-z0-9-]+)(?:["\[=<>~ \r]|$)"#);
    for (directory, name) in plan.files.iter().map(|path| split_path(path)) {
        if name.ends_with(".txt") || name.ends_with(".lock") && name != "yarn.lock" {
            let text = files.read_text(directory, name).unwrap_or_default();
            for captures in name_pattern.captures_iter(&text) {
                let dependency = SYSTEM_DEPENDENCIES.iter().find(|(name, _)| *name == &captures[1]);
                plan.debian_packages.extend(dependency.map(|(_, package)| *package));
            }
        }
    }
}
