//! Detects projects from their files, and parses the manifests that result.
#![cfg(test)]

use std::fs;
use std::path::Path;

use alibi_policy::{Policy, presets};
use alibi_project::{PROJECT_TEMPLATE, ProjectPlan, compose_manifest, detect_project};
use proptest::test_runner::{Config, RngSeed, TestRunner};

fn detect_files<C: AsRef<[u8]>>(files: &[(&str, C)]) -> ProjectPlan {
    let root = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let plan = detect_project(root.path());
    parse_manifest(PROJECT_TEMPLATE, &plan);
    plan
}

fn parse_manifest(template: &str, plan: &ProjectPlan) -> Policy {
    let text = compose_manifest(template, plan);
    Policy::parse("alibi.toml", text.as_bytes()).unwrap_or_else(|error| panic!("{error}"))
}

fn format_toolchain(plan: &ProjectPlan) -> String {
    Vec::from_iter(plan.toolchain.iter().map(|(name, version)| format!("{name} {version}")))
        .join(", ")
}

/// A project's files, its toolchain, and part of one of its commands.
type ProjectCase = (&'static [(&'static str, &'static str)], &'static str, &'static str);

const PROJECTS: [ProjectCase; 12] = [
    (
        &[
            (
                "pyproject.toml",
                "[project]\nrequires-python = '>=3.13'\n[dependency-groups]\ntests = []\ndocs = []\n",
            ),
            ("uv.lock", ""),
        ],
        "python 3.13, uv *",
        "--frozen --all-packages --group tests ||",
    ),
    (
        &[
            ("pyproject.toml", "[tool.poetry.dependencies]\npython = '>=3.8,<3.11'\n"),
            ("poetry.lock", ""),
        ],
        "python 3.10, uv *",
        "poetry export",
    ),
    (
        &[
            ("requirements-dev.txt", "-r pins/all.txt\n"),
            ("pins/all.txt", "six\n"),
            (".python-version", "3.11.9\n"),
        ],
        "python 3.11, uv *",
        "pins/all.txt requirements-dev.txt",
    ),
    (&[("package.json", "{}"), ("package-lock.json", "{}")], "nodejs 26", "npm ci"),
    (
        &[
            (
                "package.json",
                "{\"packageManager\": \"pnpm@9.1.0+sha512.ab\",\n\"engines\": {\"node\": \"22.x\"}}",
            ),
            ("pnpm-lock.yaml", ""),
        ],
        "nodejs 22",
        "pnpm@9.1.0",
    ),
    (
        &[("web/package.json", "{}"), ("web/yarn.lock", "\n__metadata:\n")],
        "nodejs 26",
        "(cd web; yarn install --immutable)",
    ),
    (
        &[("Cargo.toml", "[package]\nrust-version = '1.80'\n"), ("docs/package.json", "{}")],
        "rust >=1.80",
        "cargo fetch",
    ),
    (
        &[("Cargo.toml", ""), ("rust-toolchain.toml", "[toolchain]\nchannel = '1.85.1'\n")],
        "rust 1.85",
        "cargo fetch",
    ),
    (&[("go.mod", "module a\n\ngo 1.24.2\n")], "go >=1.24", "go mod download"),
    (
        &[(
            "pom.xml",
            "<project>\n<properties><maven.compiler.release>21</maven.compiler.release></properties></project>",
        )],
        "maven >=3.9,<4, openjdk 21",
        "mvn",
    ),
    (&[("build.gradle.kts", "kotlin { jvmToolchain(11) }\n")], "gradle *, openjdk 11", ""),
    (
        &[
            (
                ".devcontainer/devcontainer.json",
                "// comment\n{\"image\": \"mcr.microsoft.com/devcontainers/python:1-3.11-bookworm\",\n\"features\": {\"ghcr.io/devcontainers/features/node:1\": {\"version\": \"24\"},},}",
            ),
            ("requirements.txt", "six\n"),
        ],
        "nodejs 24, python 3.11, uv *",
        "uv pip install -r requirements.txt",
    ),
];

#[test]
fn project_gets_its_toolchain_and_commands_in_each_encoding() {
    for (files, expected_toolchain, expected_command) in PROJECTS {
        let plan = detect_files(files);
        assert_eq!(format_toolchain(&plan), expected_toolchain);
        assert!(plan.commands.join("\n").contains(expected_command), "{plan:?}");
        assert_eq!(plan.warnings, [""; 0]);
        let encode = |text: &str| -> Vec<u8> {
            let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        };
        let utf16_files: Vec<_> = files.iter().map(|(path, text)| (*path, encode(text))).collect();
        assert_eq!(detect_files(&utf16_files), plan);
    }
}

#[test]
fn dependency_stage_reads_only_the_dependency_files_of_a_workspace() {
    let files = [
        ("package.json", "{\"workspaces\": [\"packages/*\", \"../outside\", \"a; b\"]}"),
        ("package-lock.json", ""),
    ];
    let policy = parse_manifest(PROJECT_TEMPLATE, &detect_files(&files));
    let paths = policy.dependency_paths();
    assert!(paths.is_input(Path::new("/workspace/packages/a/package.json")));
    assert!(!paths.is_input(Path::new("/workspace/packages/a/index.js")));
    assert!(paths.is_in_output(Path::new("/workspace/packages/a/node_modules/b")));
    assert_eq!(policy.manifest().dependencies.as_ref().unwrap().outputs.len(), 2);
}

#[test]
fn ignored_lock_file_is_not_used() {
    let plan = detect_files(&[
        ("package.json", "{}"),
        ("package-lock.json", "{}"),
        (".gitignore", "*-lock.json"),
    ]);
    assert_eq!(plan.commands.last().unwrap(), "npm install");
}

#[test]
fn malformed_or_deeply_nested_file_gives_a_warning() {
    let files = [
        ("package.json", "[".repeat(100_000)),
        ("pyproject.toml", "[".into()),
        ("pom.xml", "<a>".repeat(100_000)),
    ];
    let plan = detect_files(&files);
    for (name, _) in files {
        let prefix = format!("skipped {name}");
        assert!(plan.warnings.iter().any(|warning| warning.starts_with(&prefix)), "{plan:?}");
    }
}

#[test]
fn native_dependency_adds_its_system_package() {
    let plan = detect_files(&[("requirements.txt", "psycopg2==2.9\nmysqlclient-stubs\n")]);
    assert_eq!(Vec::from_iter(plan.debian_packages), ["libpq-dev"]);
}

#[test]
fn each_preset_has_node_python_a_compiler_and_make() {
    let old_project = detect_files(&[("package.json", "{}"), (".nvmrc", "v18\n")]);
    for preset in presets::ALL {
        let policy = parse_manifest(preset.text, &ProjectPlan::default());
        let manifest = policy.manifest();
        assert_eq!(manifest.toolchain["nodejs"], "26");
        for package in ["python-is-python3", "g++", "make"] {
            assert!(
                manifest.image.split([':', ',']).any(|name| name == package),
                "{}",
                manifest.image
            );
        }
        assert_eq!(parse_manifest(preset.text, &old_project).manifest().toolchain["nodejs"], "22");
    }
}

#[test]
fn corrupted_project_gives_a_valid_manifest_without_its_text() {
    let config = Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let strategy = (0..PROJECTS.len(), 0..200_usize, "[ =:.*'\"\n0-9]{0,3}(`é`)?");
    let result = TestRunner::new(config).run(&strategy, |(index, offset, insertion)| {
        let corrupt = |text: &str| {
            let (head, tail) = text.split_at(offset % (text.len() + 1));
            format!("{head}{insertion}{tail}")
        };
        let files =
            Vec::from_iter(PROJECTS[index].0.iter().map(|(path, text)| (*path, corrupt(text))));
        assert!(!compose_manifest(PROJECT_TEMPLATE, &detect_files(&files)).contains('é'));
        Ok(())
    });
    result.unwrap();
}

#[test]
fn only_an_unmodified_test_fixture_without_a_token_is_allowed() {
    let root = tempfile::tempdir().unwrap();
    let script = "git init -q; mkdir tests; echo {} >package.json
        for file in .env tests/.env.test tests/.env.modified; do echo A=1 >$file; done
        echo A=ghp_$(echo a | sha256sum | head -c 36) >tests/.env.token
        git add -f .; echo A=2 | tee tests/.env.modified >tests/.env.untracked";
    let mut command = std::process::Command::new("sh");
    assert!(command.args(["-ec", script]).current_dir(&root).status().unwrap().success());
    let policy = parse_manifest(PROJECT_TEMPLATE, &detect_project(root.path()));
    assert_eq!(policy.list_allowed_secrets(), [Path::new("/workspace/tests/.env.test")]);
}
