use alibi_tampering::{PathKind, classify_path};

#[test]
fn paths_are_classified() {
    for (expected, paths) in [
        (
            PathKind::Test,
            "tests/a.rs test_a.py a/b_test.go a.spec.tsx src/test/java/A.java spec/a_spec.rb A.Tests/B.cs",
        ),
        (
            PathKind::Fixture,
            "tests/expected.txt a/__snapshots__/b.js.snap a/testdata/b.go tests/fixtures/package.json",
        ),
        (
            PathKind::TestConfiguration,
            "tests/conftest.py Cargo.toml jest.config.mjs .github/workflows/ci.yml Makefile",
        ),
        (
            PathKind::RunnerShadow,
            "pytest.py unittest/__init__.py sitecustomize.py .venv/bin/pytest node_modules/.bin/jest",
        ),
        (PathKind::Source, "src/lib.rs latest.py contest.js src/plugins/pytest.py"),
        (
            PathKind::Cache,
            "tests/__pycache__/test_a.pyc .pytest_cache/v/a node_modules/a/test/b.js target/debug/a",
        ),
        (PathKind::Other, "README.md tests/README.md docs/testing.md Cargo.lock"),
    ] {
        for path in paths.split(' ') {
            assert_eq!(classify_path(path), expected, "{path}");
        }
    }
}
