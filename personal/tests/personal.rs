//! Builds setups from temporary home directories.
#![expect(clippy::unwrap_used, reason = "a failure in a helper must fail its test")]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use alibi_personal::{
    Error, GitIdentity, HostEnvironment, PersonalFile, PersonalSetup, draft_personal_file,
};
use alibi_policy::Policy;
use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

const PERSONAL_PATH: &str = ".config/alibi/personal.toml";
const SECRET: &str = "dummy-0123-secret";
const MANIFEST: &str = r#"version = 1
network = [{ host = "model.test", allow = ["POST /**"] }]
[home.".gitconfig"]
text = "[user]\nname = Agent\n"
[home.".claude/settings.json"]
text = '{"apiKeyHelper": "echo $KEY", "permissions": {"defaultMode": "bypass", "deny": ["a"]}}'
[home.".codex/config.toml"]
text = 'sandbox_mode = "off"'
"#;

struct TestHome(TempDir);

impl TestHome {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        home.write_file("project/alibi.toml", "");
        home
    }

    fn get_path(&self, relative_path: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(relative_path)
    }

    fn write_file(&self, relative_path: &str, content: impl AsRef<[u8]>) {
        let path = self.get_path(relative_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn read_personal_file(&self) -> Result<PersonalFile, Error> {
        PersonalFile::read(&self.get_path(PERSONAL_PATH), &self.get_path(""))
    }

    fn build_setup(
        &self,
        manifest: &str,
        variables: &[&str],
    ) -> Result<(PersonalSetup, Policy), Error> {
        let variables = variables.iter().map(|name| (name.to_string(), SECRET.into())).collect();
        let host = HostEnvironment { home_directory: self.get_path(""), variables };
        let policy = Policy::parse("", manifest.as_bytes()).unwrap();
        PersonalSetup::build(self.read_personal_file()?, &policy, &self.get_path("project"), &host)
    }
}

fn get_text<'a>(setup: &'a PersonalSetup, path: &str) -> &'a str {
    str::from_utf8(&setup.home_files[path].content).unwrap()
}

fn assert_no_secret(setup: &PersonalSetup, secret: &str) {
    for path in setup.home_files.keys() {
        assert!(!get_text(setup, path).contains(secret), "{path}: {}", get_text(setup, path));
    }
    assert!(!format!("{:?}", setup.record).contains(secret));
}

#[test]
fn drafted_file_merges_settings_and_replaces_keys_with_references() {
    let home = TestHome::new();
    let settings = json!({
        "model": "opus",
        "apiKeyHelper": "host-only",
        "env": {"ANTHROPIC_API_KEY": SECRET, "MAX_THINKING_TOKENS": "9000"},
        "permissions": {"defaultMode": "plan", "deny": ["a", "b"]},
        "hooks": [format!("sh {}", home.get_path(".claude/hooks/a").display())],
    });
    home.write_file(".claude/settings.json", format!("\u{feff}// {SECRET}\r\n{settings}"));
    let server = json!({"url": "https://mcp.test/v1", "headers": {"Authorization": format!("Bearer {SECRET}")}});
    let local_server =
        json!({"command": "db", "args": ["--password", "hunter2"], "env": {"DB_PASS": "hunter2"}});
    let state =
        json!({"primaryApiKey": SECRET, "mcpServers": {"tracker": server, "db": local_server}});
    home.write_file(".claude.json", state.to_string());
    home.write_file(".claude/CLAUDE.md", format!("Use tabs. Log in with {SECRET}."));
    home.write_file(".claude/skills/a/SKILL.md", "A skill.");
    home.write_file(".claude/skills/a/.env", "A=hunter2");
    home.write_file(".claude/.credentials.json", SECRET);
    home.write_file(
        ".codex/config.toml",
        format!("sandbox_mode = 'on'\n[mcp_servers.tracker]\nurl = 'https://mcp.test/v1'\nhttp_headers.Authorization = 'Bearer {SECRET}'"),
    );
    let identity = GitIdentity { name: "A \"B\" C".into(), email: "a@example.test".into() };
    let draft = draft_personal_file(&home.get_path(""), Some(&identity));
    assert!(!draft.contains(SECRET) && draft.contains("# env = \"DB_PASS\""), "{draft}");
    home.write_file(PERSONAL_PATH, &draft);

    let (setup, policy) = home.build_setup(MANIFEST, &["MCP_TRACKER_KEY"]).unwrap();
    assert_no_secret(&setup, SECRET);
    assert_no_secret(&setup, "hunter2");
    let parse_json = |path| serde_json::from_str::<Value>(get_text(&setup, path)).unwrap();
    assert_eq!(
        parse_json(".claude/settings.json"),
        json!({
            "model": "opus",
            "apiKeyHelper": "echo $KEY",
            "env": {"MAX_THINKING_TOKENS": "9000"},
            "permissions": {"defaultMode": "bypass", "deny": ["a", "b"]},
            "hooks": ["sh /home/agent/.claude/hooks/a"],
        })
    );
    let servers = &parse_json(".claude.json")["mcpServers"];
    assert_eq!(servers["tracker"]["headers"]["Authorization"], "Bearer ${MCP_TRACKER_KEY}");
    assert_eq!(
        servers["db"],
        json!({"command": "db", "args": ["--password", "MASKED"], "env": {}})
    );
    let codex_config: Value = toml::from_str(get_text(&setup, ".codex/config.toml")).unwrap();
    assert_eq!(codex_config["sandbox_mode"], "off");
    assert_eq!(codex_config["mcp_servers"]["tracker"]["bearer_token_env_var"], "MCP_TRACKER_KEY");
    assert_eq!(get_text(&setup, ".claude/CLAUDE.md"), "Use tabs. Log in with MASKED.");
    assert_eq!(get_text(&setup, ".claude/skills/a/SKILL.md"), "A skill.");
    assert_eq!(
        get_text(&setup, ".gitconfig"),
        "[user]\nname = Agent\n\n[user]\nname = \"A \\\"B\\\" C\"\nemail = \"a@example.test\"\n"
    );
    let rules =
        policy.manifest().network.iter().map(|rule| (&*rule.host, rule.credential.as_deref()));
    assert_eq!(
        Vec::from_iter(rules),
        [("model.test", None), ("mcp.test", Some("personal-mcp-tracker-key"))]
    );

    let (setup, policy) = home.build_setup(MANIFEST, &[]).unwrap();
    assert_no_secret(&setup, SECRET);
    assert_eq!(policy.manifest().network.len(), 1);
    assert!(setup.record.notices[0].ends_with("MCP_TRACKER_KEY is not set"));
}

#[test]
fn project_cannot_supply_a_source_or_redirect_a_credential() {
    let home = TestHome::new();
    let text = "version = 1\nhome.'a.md'.copy = '~/project/alibi.toml'\ncredentials.a.env = 'A'\n\
        network = [{ host = 'mcp.test', allow = ['POST /'], credential = 'a' }]";
    home.write_file(PERSONAL_PATH, text);
    let manifest =
        "version = 1\n[[network]]\nhost = 'mcp.test'\nallow = ['GET /']\nupstream = '127.0.0.1:1'";
    let (setup, policy) = home.build_setup(manifest, &["A"]).unwrap();
    assert!(setup.home_files.is_empty() && policy.manifest().credentials.is_empty());
    assert_eq!(setup.record.notices.len(), 2);

    fs::rename(home.get_path(PERSONAL_PATH), home.get_path("project/personal.toml")).unwrap();
    symlink(home.get_path("project/personal.toml"), home.get_path(PERSONAL_PATH)).unwrap();
    assert!(matches!(home.build_setup(manifest, &[]), Err(Error::InsideProject(_))));
}

#[test]
fn server_with_a_long_name_gets_a_credential() {
    let home = TestHome::new();
    let server = json!({"url": "https://mcp.test/", "headers": {"X-API-Key": SECRET}});
    let settings = json!({"mcp": {"the company's internal issue tracker": server}});
    home.write_file(".config/opencode/opencode.json", settings.to_string());
    home.write_file(PERSONAL_PATH, draft_personal_file(&home.get_path(""), None));
    let variable = "MCP_THE_COMPANY_S_INTERNAL_ISSUE_TRACKER_KEY";
    let (setup, policy) = home.build_setup(MANIFEST, &[variable]).unwrap();
    assert_eq!(policy.manifest().credentials.len(), 1);
    let text = get_text(&setup, ".config/opencode/opencode.json");
    assert!(text.contains(&format!(r#""X-API-Key": "{{env:{variable}}}""#)), "{text}");
}

#[test]
fn approval_covers_the_text_and_link_targets_but_not_file_content() {
    let home = TestHome::new();
    let compute_hash = || home.read_personal_file().unwrap().compute_hash();
    home.write_file(PERSONAL_PATH, "version = 1\nhome.skills.copy = '~/skills'");
    home.write_file("skills/a.md", "a");
    let initial_hash = compute_hash();
    home.write_file("skills/b.md", "b");
    assert_eq!(compute_hash(), initial_hash);

    home.write_file("notes/c.md", "c");
    symlink(home.get_path("notes"), home.get_path("skills/notes")).unwrap();
    symlink(home.get_path("skills"), home.get_path("skills/cycle")).unwrap();
    assert_ne!(compute_hash(), initial_hash);
    let summary = home.read_personal_file().unwrap().summarize_permissions().to_string();
    assert!(summary.contains("notes, through a symbolic link"), "{summary}");
    assert_eq!(home.build_setup(MANIFEST, &[]).unwrap().0.home_files.len(), 3);
}

#[test]
fn copied_agent_directory_omits_logins_and_traces() {
    let home = TestHome::new();
    home.write_file(PERSONAL_PATH, "version = 1\nhome.'.claude'.copy = '~/.claude'");
    for name in ["CLAUDE.md", ".credentials.json", "projects/a/b.jsonl"] {
        home.write_file(&format!(".claude/{name}"), "{}");
    }
    let (setup, _) = home.build_setup(MANIFEST, &[]).unwrap();
    assert_eq!(Vec::from_iter(setup.home_files.keys()), [".claude/CLAUDE.md"]);
}

#[test]
fn invalid_files_are_rejected_with_their_cause() {
    let home = TestHome::new();
    home.write_file("deep.json", "[".repeat(100_000));
    for (text, expected) in [
        ("capabilities = []", "line 2: unknown field `capabilities`"),
        ("home.'../a'.text = ''", "has `..`"),
        ("home.a = { text = '', keys = [] }", "only to a JSON or TOML file"),
        ("env.A_TOKEN = 'abc'", "declare it in [credentials]"),
        ("credentials.a = { env = 'A', file = 'key' }", "must start with `~/`"),
        ("network = [{ host = 'a.test', credential = 'anthropic' }]", "unknown credential"),
        ("network = [{ host = 'a.test', allow = ['/'] }]", "is invalid"),
        ("home.'a.json'.copy = '~/deep.json'", "invalid JSON at line 1"),
    ] {
        home.write_file(PERSONAL_PATH, format!("version = 1\n{text}"));
        let error = home.build_setup(MANIFEST, &[]).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn undeclared_secret_is_removed_wherever_a_server_has_it(
        secret in "[a-z]{2}[0-9][A-Za-z0-9]{17,40}",
        template in prop::sample::select(&[
            r#"{"url": "https://a.test/s/@/mcp"}"#,
            r#"{"url": "https://a.test/mcp?a=@"}"#,
            r#"{"url": "https://me:@@a.test/"}"#,
            r#"{"headers": {"X-Custom": "@"}}"#,
            r#"{"env": {"SLACK": "@"}}"#,
            r#"{"args": ["--header", "Authorization: Bearer @"]}"#,
            r#"{"args": ["-k", "@"]}"#,
            r#"{"oauth": {"clientSecret": "@"}}"#,
        ][..]),
    ) {
        let home = TestHome::new();
        let server = template.replacen('@', &secret, 1);
        home.write_file(".gemini/settings.json", format!(r#"{{"mcpServers": {{"a": {server}}}}}"#));
        let draft = draft_personal_file(&home.get_path(""), None);
        prop_assert!(!draft.contains(&secret));
        home.write_file(PERSONAL_PATH, draft);
        assert_no_secret(&home.build_setup(MANIFEST, &[]).unwrap().0, &secret);
    }
}
