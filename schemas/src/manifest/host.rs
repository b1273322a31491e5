//! The manifest's `[env]` and `[credentials]` tables, which read values from the host.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};

use super::{AnchoredPath, HumanDuration, InvalidValue, LoginAgent, RelativePath};

/// A value, or `{ host = "NAME" }` for the value of a host environment variable.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Variable")]
pub enum EnvValue {
    Literal(String),
    Host(#[schemars(with = "HostVariable")] String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HostVariable {
    /// The host's variable. Its real value enters the sandbox, so keep secrets in `[credentials]`.
    host: String,
}

// The derived form would report every error as "did not match any variant".
impl<'de> Deserialize<'de> for EnvValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EnvValueVisitor;
        impl<'de> de::Visitor<'de> for EnvValueVisitor {
            type Value = EnvValue;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a string in quotes, or { host = \"NAME\" }")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<EnvValue, E> {
                Ok(EnvValue::Literal(text.into()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<EnvValue, A::Error> {
                let variable = HostVariable::deserialize(MapAccessDeserializer::new(map))?;
                Ok(EnvValue::Host(variable.host))
            }
        }
        deserializer.deserialize_any(EnvValueVisitor)
    }
}

/// A secret that the gateway substitutes for the sandbox's placeholder.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "CredentialKeys")]
#[schemars(with = "CredentialKeys")]
#[schemars(rename = "Credential")]
pub struct CredentialConfig {
    /// The sandbox's variable that contains the placeholder. Only a login can have none.
    pub env: Option<String>,
    pub source: CredentialSource,
    pub expires: Option<HumanDuration>,
}

/// The source of a credential's real value on the host.
#[derive(Clone, Debug, PartialEq)]
pub enum CredentialSource {
    /// The login that the host's settings have for a mirror's `url`. It is sent only to `host`.
    Mirror {
        registry: super::Registry,
        url: String,
        host: String,
    },
    Variable(String),
    File(AnchoredPath),
    Command(Vec<String>),
    /// An agent's login file. `file` replaces its default path, and is relative to the home
    /// directory.
    Login {
        agent: LoginAgent,
        file: Option<RelativePath>,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct CredentialKeys {
    /// The sandbox's variable that contains the placeholder. Unless another source is given, the
    /// host's variable of this name contains the secret. It is required, except with `login`.
    env: Option<String>,
    /// The agent whose subscription login on the host is used and renewed. The sandbox gets a login
    /// file with placeholders. `file` replaces the default path of the host's login file.
    login: Option<LoginAgent>,
    /// The host's variable that contains the secret.
    from_env: Option<String>,
    /// The host's file that contains the secret: under `~/`, or relative to the manifest's
    /// directory.
    file: Option<AnchoredPath>,
    /// A program and its arguments, run on the host, that prints the secret.
    command: Option<Vec<String>>,
    /// The time after the run's start at which the credential expires. The default is the run's
    /// end.
    expires: Option<HumanDuration>,
}

impl TryFrom<CredentialKeys> for CredentialConfig {
    type Error = InvalidValue;

    fn try_from(keys: CredentialKeys) -> Result<Self, InvalidValue> {
        if keys.env.is_none() && keys.login.is_none() {
            let hint = "add `env = \"VARIABLE\"`, or `login` for an agent's subscription";
            return Err(InvalidValue::new("the credential has no `env`", hint));
        }
        let source = match (keys.login, keys.from_env, keys.file, keys.command) {
            (Some(agent), None, None, None) => CredentialSource::Login { agent, file: None },
            (Some(agent), None, Some(AnchoredPath::Home(path)), None) => {
                CredentialSource::Login { agent, file: Some(path) }
            }
            (Some(_), ..) => {
                let hint = "remove `from_env` and `command`; `file` must start with `~/`";
                return Err(InvalidValue::new("the source of a `login` is not a login file", hint));
            }
            (None, name, None, None) => {
                CredentialSource::Variable(name.or(keys.env.clone()).unwrap_or_default())
            }
            (None, None, Some(file), None) => CredentialSource::File(file),
            (None, None, None, Some(command)) => CredentialSource::Command(command),
            _ => {
                let hint = "keep one of `from_env`, `file`, `command`";
                return Err(InvalidValue::new("the credential has more than one source", hint));
            }
        };
        Ok(Self { env: keys.env, source, expires: keys.expires })
    }
}
