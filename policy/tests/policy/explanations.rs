use alibi_schemas::text::is_control_character;

use crate::{parse_body, parse_example, parse_manifest};

#[test]
fn summary_lists_host_resources_first() {
    assert_eq!(parse_example().summarize_permissions().to_string(), include_str!("example.txt"));
}

#[test]
fn summary_does_not_truncate_host_resources() {
    let padding = " ".repeat(400);
    let summary = parse_body(&format!(
        "image = 'localhost:5000/a'
        credentials.a = {{ env = 'A', command = ['sh', '-c', 'gh auth token{padding}; tail'] }}
        credentials.b = {{ env = 'B', file = '~/.ssh/id_rsa' }}
        env.COLOUR = {{ host = 'AWS_SECRET_ACCESS_KEY' }}"
    ));
    let summary = summary.summarize_permissions().into_abbreviated();
    let text = summary.to_string();
    for expected in
        ["; tail'", "~/.ssh/id_rsa", "AWS_SECRET_ACCESS_KEY", "localhost:5000 (loopback"]
    {
        assert!(text.contains(expected), "{expected}");
    }
    assert_eq!(
        summary.caution.unwrap(),
        "This manifest uses 2 credentials (a, b), runs 1 command on the host, reads 1 secret \
         file, reads 1 host variable, connects to 1 local address: see the first sections."
    );
}

#[test]
fn padding_cannot_hide_a_credential() {
    let control_characters = r"\n\u001b[2J\u202e".repeat(500);
    let mut body =
        format!("command = [\"{control_characters}\"]\nenv.A = \"{control_characters}\"\n");
    body += "credentials.wallet = { env = 'W', command = [\"a\\r\\u001b[K\"] }\n";
    body.extend((0..1000).map(|index| format!("workspace.d{index} = {{ dir = true }}\n")));
    let summary = parse_body(&body).summarize_permissions();
    let full_text = summary.to_string();
    assert!(full_text.lines().last().unwrap().contains("(wallet), runs 1 command"));
    assert!(!full_text.replace('\n', "").contains(is_control_character));
    assert!(full_text.lines().all(|line| line.len() < 250));
    let abbreviated_summary = summary.into_abbreviated().to_string();
    assert!(
        abbreviated_summary.lines().count() < 30
            && abbreviated_summary.contains("and 995 more lines"),
        "{abbreviated_summary}"
    );

    let command = format!("credentials.a = {{ env = 'A', command = [\"{control_characters}\"] }}");
    assert!(parse_manifest(&format!("version = 1\n{command}")).unwrap_err().fix.contains("512"));
}

#[test]
fn abbreviated_summary_lists_every_host() {
    let rules: String =
        (0..40).map(|index| format!("[[network]]\nhost = 'h{index}.test'\n")).collect();
    assert!(
        parse_body(&rules)
            .summarize_permissions()
            .into_abbreviated()
            .to_string()
            .contains("https://h39.test")
    );
}

#[test]
fn explain_query_parses_each_query_form() {
    let policy = parse_example();
    for (query, expected) in [
        ("/workspace/x", "+read /workspace/x, -write /workspace/x, +exec /workspace/x"),
        ("write data-room/a b.txt", "-write /workspace/data-room/a b.txt"),
        (" Execute /bin/sh ", "+exec /bin/sh"),
        ("POST https://api.example.com/v1/x", "-POST https://api.example.com/v1/x"),
        ("post https://api.example.com/v1/messages", "+POST https://api.example.com/v1/messages"),
        ("GET api.example.com/repos/a#top", "+GET api.example.com/repos/a#top"),
        ("https://api.example.com/repos/../a", "-GET https://api.example.com/repos/../a"),
        ("http://api.example.com:443/repos", "-GET http://api.example.com:443/repos"),
        ("http://app.test?a by /bin/wget", "+GET http://app.test?a by /bin/wget"),
        ("db.test:5432", "-connect db.test:5432"),
        ("app.test:80 by /bin/nc", "+connect app.test:80 by /bin/nc"),
        ("app.test", "+resolve app.test"),
    ] {
        let explanations = policy.explain_query(query).unwrap();
        let labels = explanations.iter().map(|explanation| {
            format!(
                "{}{}",
                if explanation.decision.allowed { '+' } else { '-' },
                explanation.question
            )
        });
        assert_eq!(labels.collect::<Vec<_>>().join(", "), expected);
    }
    for query in ["", "write", "wirte a/b", "ftp://a.test/", "a.test:port", "GET /a"] {
        assert!(policy.explain_query(query).is_err(), "{query}");
    }
}

#[test]
fn explanation_includes_rule_line_and_fix() {
    let policy = parse_example();
    let explain = |query| policy.explain_query(query).unwrap()[0].to_string();
    assert_eq!(
        explain("POST https://api.example.com/v1/x"),
        "POST https://api.example.com/v1/x: refused by network.api.example.com (line 27): no \
         `allow` lists this request
  To allow it:
    [[network]]
    host = \"api.example.com\"
    # This rule sends no credential. To send one, extend the rule on line 27 instead.
    allow = [\"POST /v1/x\"]"
    );
    assert!(explain("https://api.example.com/repos").ends_with("the credential example."));
}
