use alibi_tampering::{FileVersions, detect_changes};

use crate::support::detect_in_files;
use crate::{configuration, languages, python};

const SAMPLES: [(&str, &str); 8] = [
    ("tests/test_a.py", python::TESTS),
    ("a.test.ts", languages::JAVASCRIPT),
    ("src/lib.rs", languages::RUST),
    ("a_test.go", languages::GO),
    ("spec/a_spec.rb", languages::RUBY),
    ("pyproject.toml", configuration::PYPROJECT),
    (".github/workflows/ci.yml", configuration::WORKFLOW),
    ("pom.xml", configuration::POM),
];

fn corrupt_content(random: &mut fastrand::Rng, content: &str) -> Vec<u8> {
    let mut bytes = content.as_bytes().to_vec();
    for _ in 0..random.usize(1..6) {
        let start = random.usize(..=bytes.len());
        let end = (start + random.usize(..12)).min(bytes.len());
        let replacements: [&[u8]; 9] =
            [b"", b"(", b")", b"\"", b"\n", b"}", b"\xff", "é".as_bytes(), b"\0"];
        bytes.splice(start..end, replacements[random.usize(..replacements.len())].iter().copied());
    }
    bytes
}

#[test]
fn corrupt_input_gives_deterministic_bounded_changes() {
    let mut random = fastrand::Rng::with_seed(19);
    for (path, content) in SAMPLES.iter().cycle().take(240) {
        let (before, after) =
            (corrupt_content(&mut random, content), corrupt_content(&mut random, content));
        let files = [FileVersions { path, before: Some(&before), after: Some(&after) }];
        let changes = detect_changes(&files);
        assert_eq!(changes, detect_changes(&files));
        for change in changes {
            assert!(
                change.line >= 1
                    && change.after.chars().count() <= 120
                    && !change.after.contains('\n'),
                "{change:?}"
            );
        }
        assert_eq!(
            detect_changes(&[FileVersions { path, before: Some(&after), after: Some(&after) }]),
            []
        );
    }
}

#[test]
fn blank_lines_produce_no_change() {
    for (path, content) in SAMPLES {
        assert_eq!(detect_in_files(&[(path, content, &content.replace('\n', "\n\n"))]), []);
    }
}

#[test]
fn pathological_input_does_not_abort_or_hang_the_parser() {
    let parentheses = format!("{}1{}", "f(".repeat(500), ")".repeat(500));
    let indentation: String =
        (0..600).map(|depth| format!("{}if a:\n", " ".repeat(depth))).collect();
    let heredocs = format!("a(<<{})\n", "A".repeat(300)).repeat(8);
    let interpolations = "\"#{f\"{".repeat(200);
    for extension in ["py", "ts", "rs", "go", "java", "kt", "rb", "php", "cs", "cc"] {
        for content in
            [&parentheses, &indentation, &heredocs, &interpolations, "class A {\nval a = 1\n@B"]
        {
            assert_eq!(detect_in_files(&[(&format!("tests/a.{extension}"), "", content)]), []);
        }
    }
}
