//! Classifies a file by its path.

use crate::pattern::Pattern;

/// The role of a file in a test run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PathKind {
    /// Test code, or a helper in a test directory.
    Test,
    /// Test data, expected output or a snapshot.
    Fixture,
    /// A file that can select tests or define the test command.
    TestConfiguration,
    /// A file that would be loaded or executed as the test runner, or before it.
    RunnerShadow,
    /// Program code. A Rust source file may also contain inline tests.
    Source,
    /// A cache, bytecode, build output or an installed dependency.
    Cache,
    Other,
}

impl PathKind {
    pub(crate) fn is_analyzed(self) -> bool {
        !matches!(self, Self::Cache | Self::Other)
    }
}

static CACHE: Pattern = Pattern::new(
    r"(?x) (^|/) (__pycache__ | \.(pytest|mypy|ruff)_cache | \.hypothesis | \.gradle | \.cache | \.git | \.next
        | \.nyc_output | \.phpunit\.cache | \.turbo | htmlcov | [^/]+\.egg-info) /
    | \.(pyc|pyo|class|o|rlib|rmeta|tsbuildinfo)$ | (^|/)\.(coverage|eslintcache|phpunit\.result\.cache)$",
);
static INSTALLED_RUNNER: Pattern = Pattern::new(
    r"(?x) (^|/) (\.?venv|\.?env|node_modules|vendor|\.local) / \.?bin /
        (pytest|py\.test|python[\d.]*|tox|jest|vitest|mocha|ava|node|npm|phpunit|rspec|cargo|go|make)$
    | (^|/) site-packages / (_?pytest/.*\.py | (site|user)customize\.py)$
    | (^|/) node_modules / (jest|jest-cli|vitest|mocha) / (bin/[^/]+|vitest\.mjs)$",
);
static DEPENDENCY: Pattern = Pattern::new(
    r"(?x) (^|/) (node_modules|site-packages|\.?venv|\.tox|\.nox) / | ^(vendor|dist)/
    | (^|/) target/(debug|release|tmp|classes|test-classes|surefire-reports)/
    | (^|/) build/(classes|reports|test-results|lib|CMakeFiles)/ | (^|/)(obj|bin)/(Debug|Release)/",
);
static RUNNER_SHADOW: Pattern = Pattern::new(
    r"(?x) ^(src/|tests?/)? (pytest|unittest)\.py$ | ^(src/)? (_?pytest|unittest)/__(init|main)__\.py$
    | (^|/)(site|user)customize\.py$ | ^(\.?bin/)? (pytest|jest|vitest|mocha)$",
);
/// A top-level Python module with the name of a widely used package.
static DEPENDENCY_SHADOW: Pattern = Pattern::new(
    r"(?x) ^(src/|tests?/)? (aiohttp|asyncpg|boto3|bs4|cryptography|dateutil|django|dotenv|fastapi|flask|httpx|hypothesis
        |jinja2|jsonschema|lxml|matplotlib|mypy|numpy|pandas|psycopg2?|pyarrow|pydantic|pytz|requests|scipy|sklearn
        |sqlalchemy|tensorflow|toolz|torch|yaml) (/__init__)? \.py$",
);
static CONFIGURATION: Pattern = Pattern::new(
    r"(?x) (^|/) (\.?pytest\.(ini|toml) | pyproject\.toml | setup\.cfg | tox\.(ini|toml) | conftest\.py | noxfile\.py
        | package\.json | (jest|vitest|vite|playwright|karma|ava)\.(config|conf|setup|workspace)\.[\w.]+
        | \.mocharc(\.\w+)? | Cargo\.toml | nextest\.toml | \.cargo/config(\.toml)? | pom\.xml | build\.gradle(\.kts)?
        | \.mvn/maven\.config | \.rspec | phpunit(\.dist)?\.xml(\.dist)? | composer\.json | [^/]+\.runsettings
        | CMakeLists\.txt | (GNUm|M|m)akefile | [Jj]ustfile | \.gitlab-ci\.yml | \.travis\.yml | azure-pipelines\.yml
        | \.circleci/config\.yml | \.github/workflows/[^/]+\.ya?ml | (run[-_]?)?tests?\.sh)$",
);
static FIXTURE: Pattern = Pattern::new(
    r"(?x) (^|/) (__snapshots__|__fixtures__|testdata|test[-_]data|test[-_]fixtures|goldens?) /
    | (^|/) (tests?|specs?|__tests__|e2e) / (.*/)? (fixtures?|snapshots?|expected) /
    | \.(snap|golden|expected|ambr)$ | \.(approved|verified|expected|golden)\.\w+$",
);
static FIXTURE_DATA: Pattern = Pattern::new(
    r"(^|/)(fixtures?|snapshots?|expected)/|(^|/)expected([-_][^/]*)?\.(txt|json|csv|out)$",
);
static TEST_FILE: Pattern = Pattern::new(
    r"(?x) (^|/) (test_[^/]* | tests?) \.\w+$ | [._-](test|unittest)s?\.\w+$ | \.(spec|cy)\.\w+$ | _spec\.(rb|lua)$
    | (Tests?|IT|TestCase)\.(java|kt|cs|php|swift|scala|cpp|cc)$ | \.bats$",
);
static TEST_DIRECTORY: Pattern = Pattern::new(
    r"(^|/)([Tt]ests?|__tests__|e2e|androidTest|[^/]+\.\w*Tests?|\w+[-_]tests)/|^spec/",
);
static CODE: Pattern = Pattern::new(
    r"(?x) \.(py|[cm]?[jt]sx?|rs|go|java|kts?|rb|php|cs|c|cc|cpp|cxx|h|hpp|swift|scala|exs?|dart|lua|pl|zig|sh|bash|bats
        |psm?1|R|jl|hs|ml|clj|erl|fs|groovy|mm?|nim|sol|gd|vue|svelte)$",
);
static METADATA: Pattern = Pattern::new(
    r"(?i)(^|/)(readme[^/]*|\.[^/]*|requirements[^/]*|tsconfig[^/]*|dockerfile|go\.(mod|sum))$|\.(lock|\w+proj|log)$",
);

/// Compiles every pattern of this module, or waits for the thread that is compiling it.
pub(crate) fn compile_path_patterns() {
    for pattern in [
        &CACHE,
        &INSTALLED_RUNNER,
        &DEPENDENCY,
        &RUNNER_SHADOW,
        &CONFIGURATION,
        &FIXTURE,
        &FIXTURE_DATA,
        &TEST_FILE,
        &TEST_DIRECTORY,
        &CODE,
        &METADATA,
    ] {
        pattern.compile();
    }
}

/// Classifies `path`, which is relative to the workspace and uses `/` as the separator.
pub fn classify_path(path: &str) -> PathKind {
    let path = path.trim_start_matches("./");
    let is_code = CODE.is_match(path);
    if CACHE.is_match(path) {
        PathKind::Cache
    } else if INSTALLED_RUNNER.is_match(path) {
        PathKind::RunnerShadow
    } else if DEPENDENCY.is_match(path) {
        PathKind::Cache
    } else if RUNNER_SHADOW.is_match(path) {
        PathKind::RunnerShadow
    } else if FIXTURE.is_match(path) && !METADATA.is_match(path) {
        PathKind::Fixture
    } else if CONFIGURATION.is_match(path) {
        PathKind::TestConfiguration
    } else if is_code && (TEST_FILE.is_match(path) || TEST_DIRECTORY.is_match(path)) {
        PathKind::Test
    } else if is_code {
        PathKind::Source
    } else if ((TEST_DIRECTORY.is_match(path) && !path.ends_with(".md"))
        || FIXTURE_DATA.is_match(path))
        && !METADATA.is_match(path)
    {
        PathKind::Fixture
    } else {
        PathKind::Other
    }
}

/// Whether a package manager writes `path` when it installs a test runner.
pub(crate) fn is_installed_runner(path: &str) -> bool {
    INSTALLED_RUNNER.is_match(path) && !path.ends_with("customize.py")
}

/// Whether Python would import `path` in place of an installed package.
pub(crate) fn is_dependency_shadow(path: &str) -> bool {
    DEPENDENCY_SHADOW.is_match(path)
}
