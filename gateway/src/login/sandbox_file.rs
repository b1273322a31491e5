//! Builds the login file that an agent reads in the sandbox. It has placeholders that never expire,
//! so the agent does not try to renew them. Only listed members of the host's file are copied.

use std::time::SystemTime;

use alibi_schemas::manifest::LoginAgent;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Map, Value, json};

use super::document::{LoginDocument, decode_jwt_claims};
use crate::limits::MAX_LOGIN_BYTES;
use crate::placeholder::{generate_jwt_signature, generate_placeholder, is_placeholder};

/// The start of the year 2100.
const EXPIRY_UNIX_SECONDS: u64 = 4_102_444_800;
/// It is never replaced, so no token endpoint accepts it.
const REFRESH_PLACEHOLDER: &str = "alibirenewsthisloginonthehost";
/// The keys of the strings in a sandbox's login file that are not placeholders.
const PUBLIC_KEYS: [&str; 8] = [
    "scopes",
    "subscriptionType",
    "rateLimitTier",
    "account_id",
    "scope",
    "token_type",
    "auth_mode",
    "last_refresh",
];
const OPENAI_CLAIM: &str = "https://api.openai.com/auth";
const OPENAI_CLAIM_KEYS: [&str; 5] = [
    "chatgpt_plan_type",
    "chatgpt_account_id",
    "chatgpt_user_id",
    "user_id",
    "chatgpt_account_is_fedramp",
];

/// The parts of a login that are not secret.
#[derive(Clone)]
pub struct SandboxLogin {
    agent: LoginAgent,
    /// Members of the object that has the tokens.
    public_members: Map<String, Value>,
    /// For Codex, which reads the plan and the account from its tokens.
    public_claims: Map<String, Value>,
}

impl SandboxLogin {
    /// Creates a login without an account or a plan.
    pub fn from_agent(agent: LoginAgent) -> Self {
        Self { agent, public_members: Map::new(), public_claims: Map::new() }
    }

    pub(super) fn from_document(document: &LoginDocument) -> Self {
        let claims = decode_jwt_claims(&document.tokens()["id_token"]);
        Self {
            agent: document.agent,
            public_members: copy_members(document.tokens(), &PUBLIC_KEYS),
            public_claims: copy_members(&claims[OPENAI_CLAIM], &OPENAI_CLAIM_KEYS),
        }
    }

    /// Returns a placeholder for `access_token`, in a form that the agent can parse.
    pub fn generate_placeholder(&self, access_token: &str) -> Result<String, getrandom::Error> {
        if self.agent != LoginAgent::Codex {
            return generate_placeholder(access_token);
        }
        let header = json!({ "alg": "none", "typ": "JWT" });
        let claims = json!({ "exp": EXPIRY_UNIX_SECONDS, OPENAI_CLAIM: self.public_claims });
        let [header, claims] =
            [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
        Ok(format!("{header}.{claims}.{}", generate_jwt_signature()?))
    }

    /// Returns the file's path relative to the sandbox's home directory, and its text.
    pub fn format_file(&self, placeholder: &str) -> (String, String) {
        let build_tokens = |mut tokens: Value| {
            for (key, value) in &self.public_members {
                tokens[key] = value.clone();
            }
            tokens
        };
        let expiry_millis = EXPIRY_UNIX_SECONDS * 1000;
        let json = match self.agent {
            LoginAgent::Claude => json!({
                "claudeAiOauth": build_tokens(json!({
                    "accessToken": placeholder,
                    "refreshToken": REFRESH_PLACEHOLDER,
                    "expiresAt": expiry_millis,
                })),
            }),
            LoginAgent::Codex => json!({
                "auth_mode": "chatgpt",
                "OPENAI_API_KEY": null,
                "last_refresh": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
                "tokens": build_tokens(json!({
                    "id_token": placeholder,
                    "access_token": placeholder,
                    "refresh_token": REFRESH_PLACEHOLDER,
                })),
            }),
            LoginAgent::Gemini => build_tokens(json!({
                "access_token": placeholder,
                "refresh_token": REFRESH_PLACEHOLDER,
                "expiry_date": expiry_millis,
            })),
        };
        (self.agent.format_default_path(), format!("{json:#}\n"))
    }
}

/// Returns whether `content` is a sandbox's login file to which no real secret has been added.
pub fn is_placeholder_login(content: &[u8]) -> bool {
    memchr::memmem::find(content, REFRESH_PLACEHOLDER.as_bytes()).is_some()
        && content.len() <= MAX_LOGIN_BYTES
        && serde_json::from_slice(content).is_ok_and(|json| !contains_secret("", &json))
}

fn contains_secret(key: &str, value: &Value) -> bool {
    match value {
        Value::Object(members) => members.iter().any(|(key, value)| contains_secret(key, value)),
        Value::Array(items) => items.iter().any(|item| contains_secret(key, item)),
        Value::String(text) => !is_placeholder(text) && !PUBLIC_KEYS.contains(&key),
        _ => false,
    }
}

fn copy_members(object: &Value, keys: &[&str]) -> Map<String, Value> {
    keys.iter().filter_map(|key| Some(((*key).to_owned(), object.get(key)?.clone()))).collect()
}
