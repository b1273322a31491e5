//! Subscription logins, with dummy tokens and a token endpoint on loopback.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use alibi_gateway::{
    HostLogin, LoginError, ResolvedCredential, is_placeholder, is_placeholder_login,
};
use alibi_schemas::manifest::LoginAgent;
use alibi_test_support::origin::{OriginServer, write_bytes, write_response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::{TestRun, build_manifest};

const PAST_SECONDS: u64 = 1;
const FUTURE_SECONDS: u64 = 4_000_000_000;

fn encode_jwt(claims: &Value, generation: u32) -> String {
    format!(
        "eyJhbGciOiJSUzI1NiJ9.{}.dummy-access-{generation}",
        URL_SAFE_NO_PAD.encode(claims.to_string())
    )
}

fn build_access_token(generation: u32, expiry_seconds: u64) -> String {
    encode_jwt(&json!({ "exp": expiry_seconds }), generation)
}

fn build_login_json(agent: LoginAgent, expiry_seconds: u64) -> Value {
    let access_token = build_access_token(0, expiry_seconds);
    let expiry_millis = expiry_seconds * 1000;
    let claims = json!({ "email": "private", "https://api.openai.com/auth": { "chatgpt_plan_type": "pro" } });
    match agent {
        LoginAgent::Claude => json!({ "other": "private", "claudeAiOauth": {
            "accessToken": access_token, "refreshToken": "dummy-refresh-0", "expiresAt": expiry_millis,
            "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
        }}),
        LoginAgent::Codex => json!({ "other": "private", "OPENAI_API_KEY": "private", "tokens": {
            "access_token": access_token, "refresh_token": "dummy-refresh-0",
            "id_token": encode_jwt(&claims, 0), "account_id": "account",
        }}),
        LoginAgent::Gemini => json!({
            "other": "private", "access_token": access_token, "refresh_token": "dummy-refresh-0",
            "expiry_date": expiry_millis, "id_token": "private",
        }),
    }
}

/// A login file, and a token endpoint that accepts each refresh token only once.
struct LoginFixture {
    agent: LoginAgent,
    path: PathBuf,
    token_server: OriginServer,
    _directory: TempDir,
}

impl LoginFixture {
    fn new(agent: LoginAgent, expiry_seconds: u64) -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join(agent.format_default_path());
        fs::create_dir(path.parent().unwrap()).unwrap();
        fs::write(&path, build_login_json(agent, expiry_seconds).to_string()).unwrap();
        let generation = Mutex::new(0);
        let token_server = OriginServer::new(move |request, stream| {
            let mut generation = generation.lock().unwrap();
            if !request.to_text().contains(&format!("dummy-refresh-{generation}")) {
                return write_bytes(stream, "HTTP/1.1 400 Bad\r\nContent-Length: 0\r\n\r\n");
            }
            *generation += 1;
            let tokens = json!({
                "access_token": build_access_token(*generation, FUTURE_SECONDS),
                "refresh_token": format!("dummy-refresh-{generation}"),
                "expires_in": 3600,
            });
            write_response(stream, "", tokens.to_string());
        });
        Self { agent, path, token_server, _directory: directory }
    }

    fn open_login(&self) -> HostLogin {
        HostLogin::new(
            self.agent,
            self.path.clone(),
            Some(format!("http://{}/token", self.token_server.address)),
        )
    }

    fn count_renewals(&self) -> usize {
        self.token_server.received_requests().len()
    }

    /// Returns the run, and the header with its placeholder.
    fn start_run(&self, api: &OriginServer) -> (TestRun, String) {
        let credential = ResolvedCredential::from_login("plan", self.open_login()).unwrap();
        let header = format!("Authorization: Bearer {}\r\n", credential.placeholder);
        let rule = format!(
            "allow = ['* /**']\ncredential = 'plan'\n[credentials.plan]\nlogin = '{}'",
            self.agent
        );
        (
            TestRun::with_config(&build_manifest(api.address, &rule), |config| {
                config.secrets.push(credential)
            }),
            header,
        )
    }
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn concurrent_runs_renew_an_expired_login_once() {
    for &agent in LoginAgent::ALL {
        let fixture = LoginFixture::new(agent, PAST_SECONDS);
        thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| {
                    assert_eq!(
                        fixture.open_login().get_access_token(None).unwrap(),
                        build_access_token(1, FUTURE_SECONDS)
                    )
                });
            }
        });
        assert_eq!(fixture.count_renewals(), 1);
        let request = fixture.token_server.received_requests()[0].to_text();
        let expected_parameter = match agent {
            LoginAgent::Claude => r#""scope":"user:inference user:profile""#,
            LoginAgent::Codex => r#""client_id":"app_"#,
            LoginAgent::Gemini => {
                "grant_type=refresh_token&refresh_token=dummy-refresh-0&client_id="
            }
        };
        assert!(request.contains(expected_parameter), "{request}");
        let json = read_json(&fixture.path);
        assert!(
            json["other"] == "private" && json.to_string().contains("dummy-refresh-1"),
            "{json}"
        );
        assert_eq!(fixture.path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!fixture.path.with_file_name(".oauth_refresh.lock").exists());
    }
}

#[test]
fn sandbox_file_has_only_placeholders_and_public_members() {
    for &agent in LoginAgent::ALL {
        let fixture = LoginFixture::new(agent, FUTURE_SECONDS);
        let credential = ResolvedCredential::from_login("plan", fixture.open_login()).unwrap();
        let (path, text) = credential.format_login_file().unwrap();
        assert!(fixture.path.ends_with(path) && is_placeholder(&credential.placeholder));
        assert!(
            text.contains(&credential.placeholder)
                && !text.contains("dummy")
                && !text.contains("private"),
            "{text}"
        );
        assert!(is_placeholder_login(text.as_bytes()));
        assert!(!is_placeholder_login(
            text.replacen('{', r#"{"mcp": {"key": "dummy"},"#, 1).as_bytes()
        ));
        assert_ne!(credential.with_new_placeholder().unwrap().placeholder, credential.placeholder);
        assert_eq!(fixture.count_renewals(), 0);
        if agent == LoginAgent::Codex {
            let payload =
                URL_SAFE_NO_PAD.decode(credential.placeholder.split('.').nth(1).unwrap()).unwrap();
            let expected = json!({ "exp": 4_102_444_800_u64, "https://api.openai.com/auth": { "chatgpt_plan_type": "pro" } });
            assert_eq!(serde_json::from_slice::<Value>(&payload).unwrap(), expected);
        }
    }
}

#[test]
fn token_that_expires_during_a_run_is_renewed_and_masked() {
    let fixture = LoginFixture::new(LoginAgent::Codex, FUTURE_SECONDS);
    let api = OriginServer::new(|request, stream| write_response(stream, "", &request.head));
    let (run, header) = fixture.start_run(&api);
    fs::write(&fixture.path, build_login_json(fixture.agent, PAST_SECONDS).to_string()).unwrap();
    let echo = run.fetch_response("GET /", &header, "").to_text();
    assert!(echo.contains("Bearer ****") && !echo.contains("dummy"), "{echo}");
    let expected_header = format!("Bearer {}", build_access_token(1, FUTURE_SECONDS));
    assert_eq!(api.received_requests()[0].find_header("authorization"), Some(&*expected_header));
    assert!(!format!("{:?}", run.stop_gateway()).contains("dummy"));
}

#[test]
fn rejected_token_is_renewed_at_a_limited_rate() {
    let fixture = LoginFixture::new(LoginAgent::Claude, FUTURE_SECONDS);
    let api = OriginServer::new(|_, stream| {
        write_bytes(stream, "HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n")
    });
    let (run, header) = fixture.start_run(&api);
    for _ in 0..4 {
        run.fetch_response("GET /", &header, "");
    }
    assert_eq!(fixture.count_renewals(), 1);
    assert!(api.received_requests()[1].head.contains("dummy-access-1"));
}

#[test]
fn login_is_never_sent_to_a_token_endpoint() {
    let fixture = LoginFixture::new(LoginAgent::Claude, FUTURE_SECONDS);
    let api = OriginServer::with_ok_response();
    let (run, header) = fixture.start_run(&api);
    for path in ["/v1/oauth/token", "/api/oauth/claude_cli/create_api_key", "/oauth/Revoke/"] {
        assert_eq!(
            run.fetch_response(&format!("POST {path}"), &header, "{}").target_or_status(),
            "403"
        );
    }
    assert!(api.received_requests().is_empty());
    assert_eq!(run.stop_gateway().list_denying_rules("http"), ["credentials.plan.login"; 3]);
}

#[test]
fn failed_renewal_leaves_the_file_unchanged_and_names_the_fix() {
    let fixture = LoginFixture::new(LoginAgent::Codex, FUTURE_SECONDS);
    let api = OriginServer::with_ok_response();
    let (run, header) = fixture.start_run(&api);
    let revoked_login =
        build_login_json(fixture.agent, PAST_SECONDS).to_string().replace("refresh-0", "revoked");
    fs::write(&fixture.path, &revoked_login).unwrap();
    let text = run.fetch_response("GET /", &header, "").to_text();
    assert!(text.starts_with("HTTP/1.1 502") && text.contains("`codex login`"), "{text}");
    assert_eq!(fs::read_to_string(&fixture.path).unwrap(), revoked_login);
}

#[test]
fn renewal_waits_for_claude_code_and_adopts_its_token() {
    let fixture = LoginFixture::new(LoginAgent::Claude, PAST_SECONDS);
    let lock_path = fixture.path.with_file_name(".oauth_refresh.lock");
    fs::create_dir(&lock_path).unwrap();
    thread::scope(|scope| {
        let renewal = scope.spawn(|| fixture.open_login().get_access_token(None).unwrap());
        while !fixture.path.with_added_extension("alibi-lock").exists() {
            thread::sleep(Duration::from_millis(5));
        }
        fs::write(&fixture.path, build_login_json(fixture.agent, FUTURE_SECONDS).to_string())
            .unwrap();
        fs::remove_dir(&lock_path).unwrap();
        assert_eq!(renewal.join().unwrap(), build_access_token(0, FUTURE_SECONDS));
    });
    assert_eq!(fixture.count_renewals(), 0);
}

#[test]
fn renewal_takes_over_a_stale_lock_and_keeps_a_symbolic_link() {
    let fixture = LoginFixture::new(LoginAgent::Claude, PAST_SECONDS);
    let lock_path = fixture.path.with_file_name(".oauth_refresh.lock");
    fs::create_dir(&lock_path).unwrap();
    fs::File::open(&lock_path)
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_mins(2))
        .unwrap();
    let target_path = fixture.path.with_file_name("shared.json");
    fs::rename(&fixture.path, &target_path).unwrap();
    symlink(&target_path, &fixture.path).unwrap();
    fixture.open_login().get_access_token(None).unwrap();
    assert!(fixture.path.is_symlink());
    assert_eq!(read_json(&target_path)["claudeAiOauth"]["refreshToken"], "dummy-refresh-1");
}

#[test]
fn login_file_is_validated() {
    let fixture = LoginFixture::new(LoginAgent::Claude, FUTURE_SECONDS);
    let read_token = |text: String| {
        fs::write(&fixture.path, text).unwrap();
        fixture.open_login().get_access_token(None)
    };
    let pretty_json = format!("{:#}", build_login_json(fixture.agent, FUTURE_SECONDS));
    assert!(read_token(format!("\u{feff}{}", pretty_json.replace('\n', "\r\n"))).is_ok());
    for text in ["", "[]", "{", &format!("{}{pretty_json}", " ".repeat(1 << 20))] {
        assert!(matches!(read_token(text.into()), Err(LoginError::Malformed)));
    }
    for text in ["{}", r#"{"claudeAiOauth": 1}"#, r#"{"claudeAiOauth": {"refreshToken": ""}}"#] {
        assert!(matches!(read_token(text.into()), Err(LoginError::MissingField("refreshToken"))));
    }
}
