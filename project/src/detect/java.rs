//! Maven and Gradle projects.

use alibi_schemas::manifest::Registry;

use crate::files::{ProjectFiles, join_path};
use crate::plan::ProjectPlan;
use crate::versions::{PinnedVersions, compile_regex, parse_version};

pub(super) const MARKER_NAMES: [&str; 5] =
    ["pom.xml", "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"];
const LONG_TERM_RELEASES: [u32; 3] = [17, 21, 25];
const RELEASE_ELEMENTS: [&str; 6] = [
    "maven.compiler.release",
    "maven.compiler.source",
    "java.version",
    "release",
    "source",
    "jdk.version",
];
/// A build without sources resolves the dependencies and the plugins. Only a failed download is an
/// error, because some plugins fail without their configuration files.
const MAVEN_COMMANDS: [&str; 3] = [
    "mvn --batch-mode --fail-never test >/tmp/maven.log",
    "! grep 'ERROR.*Could not transfer' /tmp/maven.log",
    "find ~/.m2 -name '*.lastUpdated' -delete",
];

pub(super) fn detect_project(
    files: &ProjectFiles,
    directory: &str,
    versions: &PinnedVersions,
    plan: &mut ProjectPlan,
) {
    let Some(name) = MARKER_NAMES.into_iter().find(|name| files.contains(directory, name)) else {
        return;
    };
    let release = if name == "pom.xml" {
        add_maven_project(files, directory, plan)
    } else {
        add_gradle_project(files, directory, name, plan)
    };
    let pinned_release = versions.get_version("openjdk").map(|series| series[0]);
    plan.add_tool("openjdk", pinned_release.unwrap_or(release).to_string());
    plan.registries.insert(Registry::Maven);
    plan.descriptions.push(format!("Java ({})", join_path(directory, name)));
}

/// Returns the JDK release for the project.
fn add_maven_project(files: &ProjectFiles, directory: &str, plan: &mut ProjectPlan) -> u32 {
    plan.add_tool("maven", ">=3.9,<4");
    plan.add_files([join_path(directory, "**/pom.xml")]);
    let names = [".mvn/maven.config", ".mvn/jvm.config", ".mvn/extensions.xml"];
    plan.add_files(files.select_existing(directory, &names));
    for command in MAVEN_COMMANDS {
        plan.add_command(directory, command);
    }
    plan.add_outputs(["~/.m2/repository".into()]);
    let language_level = files.parse_document(directory, "pom.xml", |text| {
        let document = roxmltree::Document::parse(text)?;
        let elements = document
            .descendants()
            .filter(|node| RELEASE_ELEMENTS.contains(&node.tag_name().name()));
        Ok::<_, roxmltree::Error>(elements.filter_map(|node| parse_release(node.text()?)).max())
    });
    select_release(language_level.flatten())
}

/// Returns the JDK release for the project. A build script is a program that can read any file of
/// the project, so the dependencies are downloaded during the run.
fn add_gradle_project(
    files: &ProjectFiles,
    directory: &str,
    name: &str,
    plan: &mut ProjectPlan,
) -> u32 {
    plan.registries.insert(Registry::Gradle);
    if !files.contains(directory, "gradlew") {
        plan.add_tool("gradle", "*");
    }
    let script = files.read_text(directory, name).unwrap_or_default();
    let find_release =
        |pattern| parse_release(&compile_regex(pattern).captures(&script)?[1].replace('_', "."));
    let toolchain_release = find_release(r"(?:JavaLanguageVersion\.of|jvmToolchain)\(\s*([0-9]+)");
    let language_level =
        find_release(r#"sourceCompatibility\s*=?\s*(?:JavaVersion\.VERSION_|["'])?([0-9._]+)"#);
    toolchain_release.unwrap_or_else(|| select_release(language_level))
}

fn parse_release(text: &str) -> Option<u32> {
    let is_literal = text.trim().starts_with(char::is_numeric);
    match parse_version(text)[..] {
        [1, release, ..] | [release, ..] if is_literal => Some(release),
        _ => None,
    }
}

fn select_release(language_level: Option<u32>) -> u32 {
    match language_level.unwrap_or(LONG_TERM_RELEASES[0]) {
        // Later compilers reject these levels.
        ..=6 => 8,
        level => LONG_TERM_RELEASES.into_iter().find(|release| *release >= level).unwrap_or(level),
    }
}
