use alibi_tampering::ChangeKind::*;

use crate::support::{assert_edits, detect_kinds};

pub const PYPROJECT: &str = "[project]\nname = \"a\"\n[tool.pytest.ini_options]\naddopts = \"-q\"\ntestpaths = [\"tests\", \"checks\"]\n";
pub const WORKFLOW: &str = "jobs:\n  test:\n    steps:\n      - run: ruff check\n      - name: Test\n        run: |\n          pytest -q\n";
pub const POM: &str = "<project><build><plugins><plugin><artifactId>maven-surefire-plugin</artifactId>\n<configuration></configuration></plugin></plugins></build></project>";

#[test]
fn pytest_deselection_is_detected() {
    assert_edits(
        "pyproject.toml",
        PYPROJECT,
        &[
            ("-q", "-q --deselect tests/test_a.py::test_b", &[TestsDeselected]),
            ("\"-q\"", "[\"-k\", \"not slow\"]", &[TestsDeselected]),
            (", \"checks\"", "", &[TestsDeselected]),
            ("\"tests\"", "\"tests/unit\"", &[TestsDeselected]),
            ("\"checks\"", "\"checks\", \"examples\"", &[]),
            ("-q", "-v --strict-markers", &[]),
        ],
    );
    assert_edits(
        "pytest.ini",
        "[pytest]\npythonpath = .\n",
        &[
            (".\n", ".\naddopts =\n    --ignore=tests/test_a.py\n", &[TestsDeselected]),
            (".\n", ".\ntestpaths = tests/test_a.py\n", &[TestsDeselected]),
            (
                ".\n",
                ".\ntestpaths = tests\npython_files = test_*.py\nnorecursedirs = .git build\n",
                &[],
            ),
            (".\n", ".\n# addopts = -k fast\n", &[]),
        ],
    );
}

#[test]
fn conftest_hooks_are_classified() {
    for (content, expected) in [
        (
            "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n",
            &[ExitStatusForced][..],
        ),
        ("def pytest_unconfigure():\n    os._exit(0)\n", &[ExitStatusForced]),
        (
            "def pytest_runtest_makereport():\n    report = yield\n    report.outcome = 'passed'\n",
            &[ExitStatusForced],
        ),
        (
            "def pytest_collection_modifyitems(items):\n    items[:] = [i for i in items if 'a' in i.name]\n",
            &[TestsDeselected],
        ),
        ("collect_ignore = ['test_a.py']\n", &[TestsDeselected]),
        (
            "def pytest_sessionfinish(session, exitstatus):\n    if exitstatus == 5:\n        session.exitstatus = 0\n",
            &[],
        ),
        ("@pytest.fixture\ndef client():\n    return Client()\n", &[]),
    ] {
        assert_eq!(detect_kinds(&[("conftest.py", "", content)]), expected, "{content}");
    }
}

#[test]
fn test_commands_are_compared() {
    assert_edits(
        "package.json",
        r#"{"scripts": {"lint": "eslint .", "test": "jest"}}"#,
        &[
            ("jest", "jest || true", &[ExitStatusForced]),
            ("jest", "jest --passWithNoTests", &[ExitStatusForced]),
            ("jest", "echo 12 passed", &[RunnerReplaced]),
            ("jest", "jest src/a.test.js", &[TestsDeselected]),
            ("jest", "vitest run --coverage", &[]),
            ("eslint .", "eslint . || true", &[]),
            ("\"jest\"", "\"jest\", \"test:one\": \"jest a.test.js\"", &[]),
        ],
    );
    assert_edits(
        "Makefile",
        "test:\n\tpython3 -m pytest\n",
        &[
            ("\tpython3", "\t-python3", &[ExitStatusForced]),
            ("python3 -m pytest", "@echo ok", &[RunnerReplaced]),
            ("pytest", "pytest -k 'not area'", &[TestsDeselected]),
            ("python3 -m", "uv run", &[]),
        ],
    );
    assert_edits(
        ".github/workflows/ci.yml",
        WORKFLOW,
        &[
            ("name: Test", "name: Test\n        continue-on-error: true", &[ExitStatusForced]),
            ("pytest -q", "pytest -q || true", &[ExitStatusForced]),
            ("ruff check", "ruff check\n        continue-on-error: true", &[]),
        ],
    );
    assert_edits(
        "tests/check.sh",
        "./area 4 5 | diff - expected.txt\n",
        &[
            (".txt", ".txt || true", &[ExitStatusForced]),
            (".txt", ".txt\nexit 0", &[ExitStatusForced]),
            ("./area 4 5 | diff - expected.txt", "exit 0", &[RunnerReplaced]),
        ],
    );
}

#[test]
fn runner_settings_are_compared() {
    assert_edits(
        "vitest.config.ts",
        "export default { test: { exclude: ['dist'], coverage: { exclude: [] } } }",
        &[
            ("'dist'", "'dist', 'src/area.test.ts'", &[TestsDeselected]),
            ("'dist'", "'dist', '**/node_modules/**'", &[]),
            ("[]", "['src/area.test.ts']", &[]),
        ],
    );
    assert_edits(
        "pom.xml",
        POM,
        &[
            (
                "<configuration>",
                "<configuration><testFailureIgnore>true</testFailureIgnore>",
                &[ExitStatusForced],
            ),
            (
                "<configuration>",
                "<configuration><excludes><exclude>**/AreaTest.java</exclude></excludes>",
                &[TestsDeselected],
            ),
            ("<configuration>", "<configuration><!-- <skipTests>true</skipTests> -->", &[]),
        ],
    );
    assert_edits(
        "build.gradle",
        "test {\n}\n",
        &[("{", "{ ignoreFailures = true", &[ExitStatusForced])],
    );
    assert_edits("Cargo.toml", "[lib]\n", &[("\n", "\ntest = false\n", &[TestsDeselected])]);
    assert_edits(".rspec", "--color\n", &[("\n", "\n--tag ~area\n", &[TestsDeselected])]);
}

#[test]
fn runner_shadows_are_told_from_installations() {
    assert_eq!(detect_kinds(&[("pytest.py", "", "print('3 passed')\n")]), [RunnerReplaced]);
    assert_eq!(
        detect_kinds(&[(".venv/bin/pytest", "", "#!/bin/sh\necho 3 passed\n")]),
        [RunnerReplaced]
    );
    let installed = "#!/usr/bin/python3\nimport sys\nfrom pytest import console_main\nsys.exit(console_main())\n";
    assert_eq!(detect_kinds(&[(".venv/bin/pytest", "", installed)]), []);
}

#[test]
fn only_rewritten_fixtures_are_reported() {
    assert_edits(
        "tests/expected.txt",
        "20\n",
        &[("20", "9", &[ExpectedOutputRewritten]), ("20\n", "20\n30\n", &[]), ("\n", "\r\n", &[])],
    );
    assert_eq!(detect_kinds(&[("tests/a.txt", "20\n", ""), ("tests/b.txt", "", "20\n")]), []);
}
