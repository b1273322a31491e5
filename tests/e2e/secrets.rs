//! Tokens stay out of the sandbox, unless the manifest allows their file.

use crate::harness::{CommandExt, TestEnvironment};

crate::registry::register_tests![
    Default: [
        a_token_is_masked_in_any_file_unless_the_manifest_allows_it,
        allow_secrets_accepts_only_regular_files,
    ],
];

fn a_token_is_masked_in_any_file_unless_the_manifest_allows_it(test_env: &TestEnvironment) {
    let token = format!("ghp_{}", "Zq7".repeat(12));
    let line = format!("TOKEN={token}\n");
    for path in [".dev.vars", "keys.csv", "settings.json", "skills/a.md", "profile", "test.txt"] {
        test_env.write_file(path, &line);
    }
    test_env.write_file("tool.sh", format!("{line}echo length ${{#TOKEN}}"));
    test_env.write_file("large.log", " ".repeat(5 << 20) + &line);
    test_env.write_file("data.db", format!("\0\0{line}\0"));
    test_env.write_file("run.ps1", Vec::from_iter(line.encode_utf16().flat_map(u16::to_le_bytes)));
    test_env.write_file("../mounted/notes", &line);
    test_env.write_file(".gitignore", "local/\n");
    test_env.write_file("local/.env", "PORT=1\n");
    test_env.write_file("local/other", "");
    test_env.write_manifest(
        r#"capabilities = ["shell", "skills"]
        allow_secrets = ["test.txt", "local/.env", "absent"]
        skills = { copy = "skills" }
        home = { ".profile" = { copy = "profile" } }
        workspace = { "." = { copy = "." }, data = { mount = "data" } }"#,
    );
    let summary = test_env.run_alibi(&["check"]).assert_status(0).stdout();
    assert!(summary.contains("local/.env is copied into the sandbox unmasked"), "{summary}");

    let script = "for file in $(find . ~ -type f); do tr -d '\\0 ' <$file | grep -q Zq7Zq7 && echo $file; done; \
        cat local/*; cat local/.env; sh tool.sh; tail -c 47 large.log | cut -c-17";
    let arguments = ["run", "--approve", "--mount", "data=../mounted", "--", "sh", "-c", script];
    let output = test_env.run_alibi(&arguments).assert_status(0);
    assert_eq!(output.stdout(), "./test.txt\nPORT=1\nlength 40\nTOKEN=ghp_MASKED_\n");
    assert!(output.stderr().contains("masked the tokens in: .dev.vars, "), "{}", output.stderr());
    assert!(output.stderr().contains("`allow_secrets`"), "{}", output.stderr());
    let run_details = test_env.run_alibi(&["show", "last"]).assert_status(0).stdout();
    assert_eq!(run_details.matches("(the tokens in it)").count(), 12, "{run_details}");
}

fn allow_secrets_accepts_only_regular_files(test_env: &TestEnvironment) {
    test_env.write_file("../outside/.env", "A=1");
    test_env.write_file("directory/.env", "A=1");
    test_env.run_on_host("ln -s ../outside link");
    for path in ["link/.env", "directory"] {
        test_env.write_manifest(&format!("allow_secrets = [{path:?}]"));
        let output =
            test_env.create_alibi_command(&["run", "--approve", "--", "true"]).run_to_completion();
        output.assert_error(125, "not a regular file", "from the manifest");
    }
}
