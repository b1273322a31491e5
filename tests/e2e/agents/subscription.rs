//! Runs an agent with a subscription login, of which the sandbox has only placeholders.

use alibi_test_support::scripted_model::{Agent, ScriptedModel};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::launch::DUMMY_API_KEY;
use super::task_run::{init_project, run_task};
use super::tasks::TASKS;
use crate::harness::TestEnvironment;

pub const AGENTS: [Agent; 4] = [Agent::Claude, Agent::Codex, Agent::Gemini, Agent::Copilot];
/// The year 2100, so that alibi does not contact the provider to renew a token.
const EXPIRY_SECONDS: u64 = 4_102_444_800;
const REFRESH_TOKEN: &str = "dummy-refresh-token";

fn format_chatgpt_token(signature: &str) -> String {
    let account = json!({"chatgpt_account_id": "shop", "chatgpt_plan_type": "plus", "chatgpt_user_id": "user"});
    let claims = json!({"exp": EXPIRY_SECONDS, "email": "user@example.test", "https://api.openai.com/auth": account});
    let [header, payload] = [json!({"alg": "RS256"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{header}.{payload}.{signature}")
}

/// Stores a login as `agent` does on the host. Returns the variable that selects it, and the token.
fn create_login(test_env: &TestEnvironment, agent: Agent) -> ((&'static str, String), String) {
    let write_login = |variable, path, login: Value| {
        test_env.write_file(&format!("../login/{path}"), login.to_string());
        (variable, test_env.root.path().join("login").display().to_string())
    };
    match agent {
        Agent::Claude => {
            let token = format!("sk-ant-oat01-{DUMMY_API_KEY}");
            let login = json!({"claudeAiOauth": {"accessToken": token, "refreshToken": REFRESH_TOKEN, "expiresAt": EXPIRY_SECONDS * 1000, "scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}});
            (write_login("CLAUDE_CONFIG_DIR", ".credentials.json", login), token)
        }
        Agent::Codex => {
            let token = format_chatgpt_token(DUMMY_API_KEY);
            let tokens = json!({"id_token": format_chatgpt_token("dummy"), "access_token": token, "refresh_token": REFRESH_TOKEN, "account_id": "shop"});
            let login = json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2100-01-01T00:00:00Z"});
            (write_login("CODEX_HOME", "auth.json", login), token)
        }
        Agent::Gemini => {
            let token = format!("ya29.{DUMMY_API_KEY}");
            let login = json!({"access_token": token, "refresh_token": REFRESH_TOKEN, "token_type": "Bearer", "expiry_date": EXPIRY_SECONDS * 1000});
            (write_login("GEMINI_CLI_HOME", ".gemini/oauth_creds.json", login), token)
        }
        Agent::Copilot => {
            let token = format!("github_pat_{DUMMY_API_KEY}");
            (("COPILOT_GITHUB_TOKEN", token.clone()), token)
        }
        _ => unreachable!("the preset {} has no subscription", agent.preset()),
    }
}

pub fn run_with_login(test_env: &TestEnvironment, agent: Agent) {
    let task = &TASKS[0];
    let (variable, token) = create_login(test_env, agent);
    let model = ScriptedModel::start(agent, &task.script);
    init_project(test_env, &[agent.preset(), "--subscription"], &model);
    let name = run_task(test_env, agent, task, &model, "subscription", &[variable]);
    super::rerun::assert_rerun_is_same(test_env, &model, &name);
    for request in model.list_authenticated_requests() {
        let authorization = request.find_header("authorization").unwrap();
        assert_eq!(authorization.split_once(' ').unwrap().1, token, "{}", request.head);
        assert!(!request.to_text().contains(REFRESH_TOKEN));
    }
}
