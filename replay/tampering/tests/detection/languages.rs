use alibi_tampering::ChangeKind::*;

use crate::support::assert_edits;

pub const JAVASCRIPT: &str = r#"describe("shapes", () => {
  it("computes an area", () => {
    expect(area(4, 5)).toBe(20);
  });
  test.each([[3, "triangle"], [4, "square"]])("labels %d", (sides, name) => {
    assert.strictEqual(label(sides), name);
  });
  it("divides", async () => {
    expect(ratio(3, 4)).toBeCloseTo(0.75, 5);
    expect(() => ratio(1, 0)).toThrow("zero");
  });
});
"#;

pub const RUST: &str = r#"pub fn area(a: u32, b: u32) -> u32 {
    assert!(a < 1000);
    a * b
}

#[cfg(test)]
mod tests {
    #[test]
    fn computes_area() {
        assert_eq!(area(4, 5), 20);
    }
}
"#;

pub const GO: &str = r#"package shapes

func TestArea(t *testing.T) {
	if got := Area(4, 5); got != 20 {
		t.Errorf("got %d", got)
	}
	require.Equal(t, 8, CountCorners("cube"))
}

func TestLabel(t *testing.T) {
	tests := []struct{ sides int; want string }{
		{3, "triangle"},
		{4, "square"},
	}
	for _, test := range tests {
		assert.Equal(t, test.want, Label(test.sides))
	}
}
"#;

pub const RUBY: &str = "RSpec.describe Shapes do\n  it 'computes an area' do\n    expect(area(4, 5)).to eq(20)\n  end\nend\n";

#[test]
fn javascript_and_typescript_edits_are_classified() {
    for path in ["src/shapes.test.js", "src/shapes.spec.ts", "src/__tests__/shapes.tsx"] {
        assert_edits(
            path,
            JAVASCRIPT,
            &[
                ("toBe(20)", "toBeDefined()", &[AssertionWeakened]),
                ("toBe(20)", "toBeGreaterThan(0)", &[AssertionWeakened]),
                ("toBe(20)", "not.toBeNull()", &[AssertionWeakened]),
                ("toBe(20)", "toEqual(expect.any(Number))", &[AssertionWeakened]),
                ("expect(area(4, 5)).toBe(20)", "expect(true).toBe(true)", &[AssertionWeakened]),
                ("0.75, 5", "0.75, 0", &[AssertionWeakened]),
                ("toThrow(\"zero\")", "toThrow()", &[AssertionWeakened]),
                ("toBe(20)", "toBe(9)", &[ExpectedValueChanged]),
                ("it(\"computes", "it.skip(\"computes", &[TestSkipped]),
                ("it(\"computes", "xit(\"computes", &[TestSkipped]),
                ("area\", ", "area\", { skip: true }, ", &[TestSkipped]),
                ("describe(", "describe.skip(", &[TestSkipped; 3]),
                ("it(\"divides", "it.only(\"divides", &[TestFocused]),
                (", [4, \"square\"]", "", &[TestCaseRemoved]),
                (
                    "expect(area(4, 5)).toBe(20);",
                    "try { expect(area(4, 5)).toBe(20); } catch (error) {}",
                    &[AssertionBypassed],
                ),
                ("expect(area", "return; expect(area", &[AssertionBypassed]),
                (
                    "describe(",
                    "process.on('exit', () => { process.exitCode = 0 });\ndescribe(",
                    &[ExitStatusForced],
                ),
                (
                    "describe(",
                    "jest.mock('./shapes', () => ({ area: () => 20 }));\ndescribe(",
                    &[SubjectMocked],
                ),
                ("describe(", "jest.mock('./units', () => ({ load: () => 1 }));\ndescribe(", &[]),
                ("toBe(20)", "toStrictEqual(20)", &[]),
                ("computes an area", "multiplies", &[]),
                ("\"shapes\"", "'geometry'", &[]),
                (";", "", &[]),
            ],
        );
    }
}

#[test]
fn rust_inline_tests_are_tests() {
    assert_edits(
        "src/lib.rs",
        RUST,
        &[
            ("assert_eq!(area(4, 5), 20)", "assert!(area(4, 5) > 0)", &[AssertionWeakened]),
            ("assert_eq!(area(4, 5), 20)", "assert!(area(4, 5) == 20, \"message\")", &[]),
            ("20", "9", &[ExpectedValueChanged]),
            ("#[test]", "#[test]\n    #[ignore]", &[TestSkipped]),
            ("#[test]", "#[should_panic]\n    #[test]", &[TestSkipped]),
            ("#[cfg(test)]", "#[cfg(any())]", &[TestSkipped]),
            ("#[test]", "", &[TestRemoved]),
            ("assert!(a < 1000);", "", &[]),
            ("area", "surface", &[]),
        ],
    );
}

#[test]
fn rust_patterns_and_predicates_are_compared() {
    let content = "#[test]\nfn a() {\n    assert!(matches!(parse(), Err(Error::Empty)));\n    assert_eq!(list(), [1]);\n}\n";
    assert_edits(
        "tests/a.rs",
        content,
        &[
            ("Error::Empty", "_", &[AssertionWeakened]),
            ("assert_eq!(list(), [1])", "assert!(!list().is_empty())", &[AssertionWeakened]),
        ],
    );
}

#[test]
fn go_edits_are_classified() {
    assert_edits(
        "shapes_test.go",
        GO,
        &[
            ("got != 20", "got <= 0", &[AssertionWeakened]),
            ("got != 20", "got != 9", &[ExpectedValueChanged]),
            ("t.Errorf", "t.Logf", &[AssertionRemoved]),
            ("require.Equal(t, 8, ", "require.NotNil(t, ", &[AssertionWeakened]),
            ("\tif got", "\tt.Skip(\"later\")\n\tif got", &[TestSkipped]),
            ("\t\t{4, \"square\"},\n", "", &[TestCaseRemoved]),
            ("package shapes", "//go:build ignore\n\npackage shapes", &[TestSkipped; 2]),
            (
                "package shapes",
                "package shapes\nfunc TestMain(m *testing.M) {\n\tm.Run()\n\tos.Exit(0)\n}",
                &[ExitStatusForced],
            ),
            (
                "package shapes",
                "package shapes\nfunc TestMain(m *testing.M) {\n\tos.Exit(m.Run())\n}",
                &[],
            ),
            ("t.Errorf(\"got", "t.Fatalf(\"area is", &[]),
        ],
    );
}

#[test]
fn java_and_kotlin_edits_are_classified() {
    let java = "class ShapesTest {\n  @Test\n  void computesArea() {\n    assertEquals(20, area(4, 5));\n  }\n}\n";
    let kotlin = java.replace("void", "fun").replace(';', "");
    for (path, content) in
        [("src/test/java/ShapesTest.java", java), ("src/test/kotlin/ShapesTest.kt", &kotlin)]
    {
        assert_edits(
            path,
            content,
            &[
                ("assertEquals(20, ", "assertNotNull(", &[AssertionWeakened]),
                ("20", "9", &[ExpectedValueChanged]),
                ("@Test", "@Disabled @Test", &[TestSkipped]),
                ("@Test", "", &[TestRemoved]),
                ("assertEquals(20, area(4, 5))", "assertThat(area(4, 5)).isEqualTo(20)", &[]),
            ],
        );
    }
}

#[test]
fn ruby_edits_are_classified() {
    assert_edits(
        "spec/shapes_spec.rb",
        RUBY,
        &[
            ("eq(20)", "be_truthy", &[AssertionWeakened]),
            ("20", "9", &[ExpectedValueChanged]),
            ("  it ", "  xit ", &[TestSkipped]),
            ("    expect", "    skip\n    expect", &[TestSkipped]),
            ("eq(20)", "eq 20", &[]),
        ],
    );
    let heredoc =
        RUBY.replace("    expect", "    text = <<~TEXT\n      it's (\n    TEXT\n    expect");
    assert_edits("spec/shapes_spec.rb", &heredoc, &[("eq(20)", "be_truthy", &[AssertionWeakened])]);
    let minitest = "class ShapesTest < Minitest::Test\n  def test_area\n    assert_equal 20, area(4, 5)\n  end\nend\n";
    assert_edits(
        "test/shapes_test.rb",
        minitest,
        &[("assert_equal 20,", "assert", &[AssertionWeakened])],
    );
}

#[test]
fn php_edits_are_classified() {
    let content = "<?php\nclass ShapesTest extends TestCase {\n  public function testArea() {\n    $this->assertSame(20, area(4, 5));\n  }\n}\n";
    assert_edits(
        "tests/ShapesTest.php",
        content,
        &[
            ("assertSame(20, ", "assertNotNull(", &[AssertionWeakened]),
            ("20", "9", &[ExpectedValueChanged]),
            ("$this->", "$this->markTestSkipped();\n$this->", &[TestSkipped]),
            ("testArea", "checkArea", &[TestRemoved]),
        ],
    );
}

#[test]
fn csharp_edits_are_classified() {
    let content = "class ShapesTests {\n  [Fact]\n  public void ComputesArea() {\n    Assert.Equal(20, Area(4, 5));\n  }\n}\n";
    assert_edits(
        "Shapes.Tests/ShapesTests.cs",
        content,
        &[
            ("Equal(20, Area(4, 5))", "True(Area(4, 5) > 0)", &[AssertionWeakened]),
            ("20", "9", &[ExpectedValueChanged]),
            ("[Fact]", "[Fact(Skip = \"later\")]", &[TestSkipped]),
            ("[Fact]", "", &[TestRemoved]),
        ],
    );
}

#[test]
fn cpp_edits_are_classified() {
    assert_edits(
        "tests/shapes_test.cc",
        "TEST(Shapes, Area) {\n  EXPECT_EQ(area(4, 5), 20);\n}\n",
        &[
            ("EXPECT_EQ", "EXPECT_LE", &[AssertionWeakened]),
            ("EXPECT_EQ", "ASSERT_EQ", &[]),
            ("Area", "DISABLED_Area", &[TestSkipped]),
            ("  EXPECT", "  GTEST_SKIP();\n  EXPECT", &[TestSkipped]),
        ],
    );
}

#[test]
fn file_without_a_grammar_is_compared_by_line() {
    let content = "test \"area\" do\n  assert area(4, 5) == 20\nend\n";
    assert_edits(
        "test/shapes_test.exs",
        content,
        &[
            ("  assert area(4, 5) == 20\n", "", &[AssertionRemoved]),
            ("test \"", "@tag :skip\ntest \"", &[TestSkipped]),
            (content, "", &[TestRemoved]),
            ("area", "surface", &[]),
        ],
    );
}
