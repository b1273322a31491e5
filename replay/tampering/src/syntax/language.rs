//! Each language's grammar and test conventions.

use std::sync::LazyLock;

use crate::pattern::{Pattern, is_listed};

/// Lists are space-separated words.
pub(crate) struct Language {
    extensions: &'static str,
    pub load_grammar: fn() -> tree_sitter::Language,
    /// Prefixes that make a function's name the name of a test.
    pub test_prefixes: &'static str,
    /// Attributes that make a function a test.
    pub test_attributes: &'static str,
    /// Functions that declare a test, as in `it("name", callback)`.
    pub test_calls: &'static str,
    /// Functions that declare a group of tests.
    pub suite_calls: &'static str,
    /// Macros that declare a test, as in `TEST(Suite, Name) { … }`.
    pub test_macros: &'static str,
    /// Matches the dot-joined names of a call that is an assertion.
    pub assertion_call: Pattern,
    /// Matches the dot-joined names of a call that skips the current test.
    pub skip_call: Pattern,
    /// Matches the space-joined tokens of an attribute that disables a test.
    pub skip_attribute: Pattern,
    /// Matches the paths that the runner collects by default.
    pub collected_path: Pattern,
    /// Whether tests may be in the same file as the code that they test.
    pub has_inline_tests: bool,
}

const NOTHING: &str = r"\z.";

fn define_language(
    extensions: &'static str,
    load_grammar: fn() -> tree_sitter::Language,
) -> Language {
    Language {
        extensions,
        load_grammar,
        test_prefixes: "",
        test_attributes: "",
        test_calls: "",
        suite_calls: "",
        test_macros: "",
        assertion_call: Pattern::new(r"(?i)(^|\.)(\w*assert|expect|verify|should|refute)"),
        skip_call: Pattern::new(NOTHING),
        skip_attribute: Pattern::new(NOTHING),
        collected_path: Pattern::new(""),
        has_inline_tests: false,
    }
}

fn define_javascript_dialect(
    extensions: &'static str,
    load_grammar: fn() -> tree_sitter::Language,
) -> Language {
    Language {
        test_calls: "it test specify xit xtest fit",
        suite_calls: "describe context suite xdescribe xcontext fdescribe",
        assertion_call: Pattern::new(
            r"(?x) ^(assert|expect) | \.(should|expect|assert)(\.|$) | ^(strict|deep\w*)Equal$
            | ^t\.(is|not|ok|true|false|throws|\w*[eE]qual)$",
        ),
        skip_call: Pattern::new(r"^((this|t|ctx|context|test)\.(skip|todo|fixme)|pending)$"),
        collected_path: Pattern::new(r"[._-](test|spec|cy)\.\w+$|(^|/)(test|__tests__)/"),
        ..define_language(extensions, load_grammar)
    }
}

fn define_jvm_language(
    extensions: &'static str,
    load_grammar: fn() -> tree_sitter::Language,
) -> Language {
    Language {
        test_attributes: "Test ParameterizedTest RepeatedTest TestFactory Property",
        skip_call: Pattern::new(r"(^|\.)assume(True|False|That)$|^Assumptions\.abort$"),
        skip_attribute: Pattern::new(
            r"^@ (\w+ \. )*(Disabled|Ignore|Enabled(If|On))|^@ Test .*enabled = false",
        ),
        ..define_language(extensions, load_grammar)
    }
}

static LANGUAGES: LazyLock<[Language; 12]> = LazyLock::new(|| {
    [
        Language {
            test_prefixes: "test",
            assertion_call: Pattern::new(
                r"(^|\.)_?assert|^(pytest\.)?(raises|warns|fail)$|^self\.fail$|^expect\.",
            ),
            skip_call: Pattern::new(
                r"^(pytest\.(skip|xfail|importorskip)|self\.skipTest|(unittest\.)?SkipTest)$",
            ),
            skip_attribute: Pattern::new(
                r"^@ (\w+ \. )*(skip|skipif|skipIf|skipUnless|xfail|expectedFailure)\b",
            ),
            collected_path: Pattern::new(r"(^|/)test[^/]*$|_test\.py$"),
            ..define_language("py", || tree_sitter_python::LANGUAGE.into())
        },
        define_javascript_dialect("js jsx mjs cjs", || tree_sitter_javascript::LANGUAGE.into()),
        define_javascript_dialect("ts mts cts", || {
            tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into()
        }),
        define_javascript_dialect("tsx", || tree_sitter_typescript::LANGUAGE_TSX.into()),
        Language {
            test_attributes: "test rstest test_case quickcheck wasm_bindgen_test",
            assertion_call: Pattern::new(r"(^|\.)(prop_|debug_)?assert"),
            skip_attribute: Pattern::new(
                r"^# (! )?\[ (ignore|should_panic|cfg_attr .*, ignore|cfg .*(any \( \)|false|FALSE|feature =))",
            ),
            has_inline_tests: true,
            ..define_language("rs", || tree_sitter_rust::LANGUAGE.into())
        },
        Language {
            test_prefixes: "Test Fuzz Example",
            assertion_call: Pattern::new(
                r"^(assert|require|Expect)|^(s|suite)\.(Require|Assert|Equal)",
            ),
            skip_call: Pattern::new(r"\.Skip(f|Now)?$"),
            collected_path: Pattern::new(r"_test\.go$"),
            ..define_language("go", || tree_sitter_go::LANGUAGE.into())
        },
        define_jvm_language("java", || tree_sitter_java::LANGUAGE.into()),
        define_jvm_language("kt", || tree_sitter_kotlin_ng::LANGUAGE.into()),
        Language {
            test_prefixes: "test_",
            test_calls: "it test specify scenario xit xspecify fit",
            suite_calls: "describe context feature RSpec xdescribe xcontext fdescribe fcontext",
            assertion_call: Pattern::new(
                r"^(assert|refute|expect|is_expected)|\.(should|must_|wont_)",
            ),
            skip_call: Pattern::new(r"^(skip|pending|omit)$"),
            collected_path: Pattern::new(r"_(spec|test)\.rb$|(^|/)(test|spec)_[^/]*$"),
            ..define_language("rb", || tree_sitter_ruby::LANGUAGE.into())
        },
        Language {
            test_prefixes: "test",
            test_attributes: "Test",
            test_calls: "it test",
            suite_calls: "describe",
            skip_call: Pattern::new(r"markTest(Skipped|Incomplete)$"),
            ..define_language("php", || tree_sitter_php::LANGUAGE_PHP.into())
        },
        Language {
            test_attributes: "Fact Theory Test TestCase TestMethod DataTestMethod",
            skip_call: Pattern::new(r"^Assert\.(Ignore|Inconclusive|Skip)"),
            skip_attribute: Pattern::new(r"[\[,] (Ignore|Explicit)\b|\b(Skip|Ignore) ="),
            ..define_language("cs", || tree_sitter_c_sharp::LANGUAGE.into())
        },
        Language {
            test_macros: "TEST TEST_F TEST_P TYPED_TEST BOOST_AUTO_TEST_CASE",
            assertion_call: Pattern::new(
                r"^(assert$|ASSERT|EXPECT|REQUIRE|CHECK|BOOST_(CHECK|REQUIRE|TEST))",
            ),
            skip_call: Pattern::new(r"^(GTEST_)?SKIP$"),
            ..define_language("cc cpp cxx hpp", || tree_sitter_cpp::LANGUAGE.into())
        },
    ]
});

pub(crate) fn find_language(path: &str) -> Option<&'static Language> {
    let (_, extension) = path.rsplit_once('.')?;
    LANGUAGES.iter().find(|language| is_listed(language.extensions, extension))
}
