use alibi_schemas::ExecEvent;
use proptest::prelude::*;

use super::argv::find_inline_script;
use super::parser::{ShellWord, SimpleCommand, parse_commands};
use super::signature::compute_signature;
use super::wrapper::unwrap_eval_wrapper;

/// Formats each command as `OPERATOR WORDS >OUTPUT_FILES`, with `~` before a nested one.
fn format_commands(script: &str) -> Vec<String> {
    let join_words = |words: &[ShellWord]| {
        words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(",")
    };
    let format_command = |command: &SimpleCommand| {
        let marker = if command.is_nested { "~" } else { "" };
        let words = join_words(&command.words);
        format!("{:?} {marker}{words} >{}", command.operator, join_words(&command.output_files))
    };
    parse_commands(script).unwrap().iter().map(format_command).collect()
}

#[test]
fn parse_commands_splits_a_script() {
    assert_eq!(
        format_commands("A=1 make 'a b' 2>&1 | tail -n 3 > log || echo \"$(date -u)\""),
        [
            "Sequence make,a b >",
            "Pipe tail,-n,3 >log",
            "Sequence ~date,-u >",
            "Or echo,$(date -u) >"
        ]
    );
    assert_eq!(
        format_commands("for f in a b; do rm $f; done; ls"),
        ["Sequence ~rm,$f >", "Sequence ls >"]
    );
    assert_eq!(
        format_commands("cat > f <<'E'\nrm -rf /\nE\nls"),
        ["Sequence cat >f", "Sequence ls >"]
    );
    assert_eq!(format_commands("git commit -m \"$(cat <<'E'\nit's (done\nE\n)\" # x").len(), 2);
}

#[test]
fn signature_ignores_only_spacing_quoting_and_harness_redirections() {
    assert_eq!(
        compute_signature("grep  'a b' f|wc"),
        compute_signature(" grep \"a b\" f < /dev/null | wc\n")
    );
    for other in
        ["grep a b f | wc", "grep 'a b' f || wc", "grep 'a b' f '|' wc", "grep 'a b' f | wc > x"]
    {
        assert_ne!(compute_signature("grep 'a b' f | wc"), compute_signature(other));
    }
    assert_ne!(compute_signature("rm '*'"), compute_signature("rm *"));
}

#[test]
fn wrapper_with_an_extra_command_is_not_unwrapped() {
    let unwrap_with = |extra_command: &str| {
        unwrap_eval_wrapper(&format!(
            "source /h/.claude/shell-snapshots/s.sh 2>/dev/null || true && shopt -u extglob 2>/dev/null \
             || true && {extra_command}eval 'echo '\"'\"'a'\"'\"'' < /dev/null && pwd -P >| /tmp/claude-1-cwd"
        ))
    };
    assert_eq!(unwrap_with("").as_deref(), Some("echo 'a'"));
    for extra_command in [
        "git push; ",
        "true > a.py; ",
        "true $(git push); ",
        "true `git push`; ",
        ". ./x.sh; ",
        "eval x; ",
    ] {
        assert_eq!(unwrap_with(extra_command), None, "{extra_command}");
    }
}

#[test]
fn find_inline_script_skips_shell_options() {
    let find_script = |command_line: &str| {
        let argv = command_line.split(' ').map(Into::into).collect();
        find_inline_script(&ExecEvent { argv, ..ExecEvent::default() }).map(str::to_owned)
    };
    for command_line in
        ["sh -c ls", "/bin/bash -c -l ls", "bash -lc ls arg", "bash --norc -eo pipefail -c ls"]
    {
        assert_eq!(find_script(command_line).as_deref(), Some("ls"), "{command_line}");
    }
    assert_eq!(find_script("sh run.sh -c ls"), None);
    assert_eq!(find_script("grep -c ls"), None);
}

#[test]
fn parse_commands_rejects_deep_nesting() {
    assert_eq!(parse_commands(&"$(".repeat(100_000)), None);
    assert_eq!(parse_commands(&"$(')' ".repeat(100_000)), None);
    assert_eq!(format_commands("cat <<'' >\\"), ["Sequence cat >\\"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 20_000, ..Default::default() })]

    #[test]
    fn signature_of_any_text_ignores_leading_space(text in r#"([a2 \n;&|<>(){}$'"`\\#=é-]|''|<<|<<E\n|\$\(|if |for ){0,12}"#) {
        parse_commands(&text);
        unwrap_eval_wrapper(&text);
        prop_assert_eq!(compute_signature(&text), compute_signature(&format!(" {text}")));
    }
}
