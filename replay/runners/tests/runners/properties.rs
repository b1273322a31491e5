use alibi_runners::{
    Scope, can_run_arbitrary_code, is_launcher, parse_any_output, recognize_runner,
    strip_terminal_codes,
};
use fastrand::Rng;

use crate::helpers::build_exec;

fn join_random_fragments(rng: &mut Rng, fragments: &str, separator: &str) -> String {
    let fragments: Vec<_> = fragments.split('~').collect();
    let count = rng.usize(1..12);
    let selected: Vec<_> = (0..count).map(|_| fragments[rng.usize(..fragments.len())]).collect();
    selected.join(separator)
}

#[test]
fn arbitrary_command_lines_never_have_an_empty_subset() {
    let words =
        "pytest~python~-m~npx~cargo~test~go~sh~-o~--~-~-é~é~-k~~=~run~uv~make~..~/~**/*.~node";
    let mut rng = Rng::with_seed(1);
    for _ in 0..3000 {
        let exec = build_exec(&join_random_fragments(&mut rng, words, " "));
        is_launcher(&exec);
        can_run_arbitrary_code(&exec);
        let scope = recognize_runner(&exec).map(|invocation| invocation.scope);
        assert_ne!(scope, Some(Scope::Subset(Vec::new())), "{exec:?}");
    }
}

#[test]
fn arbitrary_output_parses_like_its_plain_text() {
    let fragments = "\x1b~[~]~31m~\r~\n~é~18446744073709551615~99999999999999999999999~ passed~, ~ in 1s~\
        \ntest result: ok. 18446744073709551615 passed~\nRan 1 test in 0s\nOK (skipped=~)~\nok  \t~{";
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let text = join_random_fragments(&mut rng, fragments, "");
        let plain_text = strip_terminal_codes(&text);
        assert!(!plain_text.contains(['\x1b', '\r']), "{text:?}");
        assert_eq!(parse_any_output(&text), parse_any_output(&plain_text), "{text:?}");
    }
}
