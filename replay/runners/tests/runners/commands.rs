use alibi_runners::RunnerKind::{Build, Lint, Test, Typecheck};
use alibi_runners::{Scope, can_run_arbitrary_code, is_launcher, recognize_runner};
use alibi_schemas::ExecEvent;

use crate::helpers::{build_exec, recognize_command};

#[test]
fn complete_runs_have_their_kind_and_cover_everything() {
    let test_commands = "/usr/bin/pytest-3 -q; python3.13 -W error -m pytest -x --tb short tests/
        python -mpytest -p no:cacheprovider -rA .; pytest --cov src --plugin-option value /workspace/tests
        python3 -m unittest; python -m unittest discover -s tests -v; python manage.py test --parallel 4
        uv run --with x python -m coverage run -m pytest; tox -e py313; node node_modules/jest/bin/jest.js --ci
        npx --yes vitest@5 run --reporter verbose; node /w/node_modules/.bin/mocha test/**/*.js; node --test
        npm test; npm run test:unit; node /usr/lib/node_modules/npm/bin/npm-cli.js --silent t; yarn jest
        pnpm -r test; bun test; bun run test; deno test -A; cargo +nightly test --workspace --features x -- --nocapture
        cargo-nextest nextest run; go test -race -count 1 -run . ./...; mvn -q clean test; ./gradlew :app:test
        java -classpath x.jar org.codehaus.plexus.classworlds.launcher.Launcher verify; bundle exec rspec spec
        php vendor/bin/phpunit --colors=never; ctest --test-dir build -j 4; dotnet test App.sln -c Release
        make -s check; make -j test; make -C sub lint test; just test; mix test; prove -l t; sh tests/run.sh
        bash -eu ./run_tests.sh; ./test.sh; python3 test_parser.py; ./build/unit_tests; busybox sh test.sh";
    let build_commands = "cargo build --release; cargo check; go build ./...; make; make -j 8 CC=clang
        npm run build; cmake --build out; gcc -o a a.c; mvn package -DskipTests; sh build.sh; tsc -b; ninja";
    let lint_commands = "ruff check .; python -m flake8 src; npx eslint . --max-warnings 0; npm run lint
        cargo clippy --all-targets -- -D warnings; cargo fmt --check; go vet ./...; prettier --check .; tox -e lint";
    let typecheck_commands =
        "mypy --strict src; tsc --noEmit -p tsconfig.json; pnpm typecheck; npm run test:types";
    for (kind, command_lines) in [
        (Test, test_commands),
        (Build, build_commands),
        (Lint, lint_commands),
        (Typecheck, typecheck_commands),
    ] {
        for command_line in command_lines.split([';', '\n']).map(str::trim) {
            let invocation = recognize_command(command_line);
            assert_eq!((invocation.kind, invocation.scope), (kind, Scope::All), "{command_line}");
        }
    }
}

#[test]
fn subsets_list_their_selectors() {
    for (command_line, expected_selectors) in [
        ("pytest -q tests/test_a.py::test_b", "tests/test_a.py::test_b"),
        ("pytest --no-header tests/test_a.py", "tests/test_a.py"),
        ("pytest tests -kslow --deselect=a.py --lf", "-k slow|--deselect a.py|--lf"),
        ("python -m unittest tests.test_a", "tests.test_a"),
        ("python manage.py test shop --exclude-tag slow", "shop|--exclude-tag slow"),
        ("jest parser -t adds", "parser|-t adds"),
        ("vitest run src/a.test.ts", "src/a.test.ts"),
        ("node --test --test-name-pattern=adds", "--test-name-pattern adds"),
        ("npm test -- parser", "parser"),
        ("cargo test --release parse -p core -- --skip slow", "parse|-p core|--skip slow"),
        ("go test -short -run=TestA ./pkg/a", "./pkg/a|-short|-run TestA"),
        ("mvn test -Dtest=ParserTest", "-Dtest=ParserTest"),
        ("gradle test --tests ParserTest", "--tests ParserTest"),
        ("rspec spec/a_spec.rb:12", "spec/a_spec.rb:12"),
        ("phpunit --filter adds", "--filter adds"),
        ("ctest -E slow", "-E slow"),
        ("dotnet test --filter Name~Adds", "--filter Name~Adds"),
        ("ruff check src/a.py", "src/a.py"),
    ] {
        let expected = Scope::Subset(expected_selectors.split('|').map(Into::into).collect());
        assert_eq!(recognize_command(command_line).scope, expected, "{command_line}");
    }
}

#[test]
fn listings_and_queries_execute_nothing() {
    let listings = "pytest --co -q; cargo test --no-run; cargo test -- --list; cargo nextest list; \
        jest --listTests; vitest list; go test -list . ./...; mvn test -DskipTests; ctest -N; make -n test";
    let queries = "pytest --version; python -m pytest -h; rustc -vV; tsc -v; ./test.sh --help";
    for (scope, command_lines) in [(Scope::CollectOnly, listings), (Scope::Query, queries)] {
        for command_line in command_lines.split("; ") {
            assert_eq!(recognize_command(command_line).scope, scope, "{command_line}");
        }
    }
}

#[test]
fn commands_that_only_mention_a_runner_are_ignored() {
    let command_lines = "cat test.sh; test -f x; /usr/bin/test -f x; sh latest.sh; sh -c test; \
        bash -lc pytest; sh -n test.sh; grep test x; echo pytest; pip install pytest; npm install jest; \
        yarn add jest; python -c pytest; cargo run test; make clean; git commit -m test; ruff format .; \
        node server.js --test; python -m pip install pytest; target/debug/build/x/build-script-build";
    for command_line in command_lines.split("; ") {
        assert_eq!(recognize_runner(&build_exec(command_line)), None, "{command_line}");
    }
}

#[test]
fn only_programs_that_start_the_actual_runner_are_wrappers() {
    let is_wrapper = |command_line: &str, script: Option<&str>| {
        let exec = ExecEvent { script: script.map(Into::into), ..build_exec(command_line) };
        recognize_runner(&exec).unwrap().is_wrapper
    };
    assert!(is_wrapper("/usr/bin/env node /w/.bin/jest", Some("/w/.bin/jest")));
    assert!(is_wrapper("/bin/sh /usr/bin/mvn test", Some("/usr/bin/mvn")));
    assert!(is_wrapper("uv run pytest", None));
    assert!(!is_wrapper("node /w/.bin/jest", None));
    assert!(!is_wrapper("/usr/bin/python3 /usr/bin/pytest", Some("/usr/bin/pytest")));
    assert!(!is_wrapper("coverage run -m pytest", None));
}

#[test]
fn compilers_have_secondary_kinds() {
    assert!(recognize_command("tsc").has_kind(Build));
    assert!(recognize_command("mvn install").has_kind(Build));
    assert!(!recognize_command("mvn install -DskipTests").has_kind(Test));
}

#[test]
fn other_programs_are_classified() {
    assert!(is_launcher(&build_exec("node /usr/bin/npm test")));
    assert!(!is_launcher(&build_exec("node /w/.bin/jest")));
    assert!(can_run_arbitrary_code(&build_exec("/bin/sh run.sh -c")));
    assert!(!can_run_arbitrary_code(&build_exec("/bin/sh -c ls")));
    assert!(!can_run_arbitrary_code(&build_exec("/bin/cat a")));
}
