//! Finds the settings for S3 in the `AWS_*` variables and the shared AWS files, as the AWS CLI does.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use alibi_input::{MAX_CONFIG_BYTES, read_text};
use alibi_remote::run_credential_program;
use alibi_schemas::error::IoContext;
use serde::Deserialize;

/// Values by name: environment variables, or the keys of a profile.
type Settings = BTreeMap<String, String>;

const ACCESS_KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET_ACCESS_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";
const ENDPOINT_VARIABLES: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
/// A profile with one of these keys gets its credentials from a service, through the AWS CLI.
const DELEGATED_KEYS: [&str; 4] = ["login_session", "role_arn", "sso_session", "sso_start_url"];

/// The output format of a `credential_process`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AwsCredentials {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
}

/// Returns the `AWS_*` variables, with the selected profile's values for those that are not set.
pub fn load_aws_settings() -> io::Result<Settings> {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty());
    let settings = apply_profile(variables.collect(), std::env::home_dir().unwrap_or("/".into()))?;
    for secret in [SECRET_ACCESS_KEY, SESSION_TOKEN].iter().flat_map(|name| settings.get(*name)) {
        alibi_logging::register_secret(secret);
    }
    Ok(settings)
}

fn apply_profile(mut settings: Settings, home_directory: PathBuf) -> io::Result<Settings> {
    let read_sections = |variable: &str, default_path: &str| {
        let path = settings.get(variable).map_or(default_path, String::as_str);
        let path = path.strip_prefix("~/").map_or(path.into(), |rest| home_directory.join(rest));
        match read_text(path, MAX_CONFIG_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            result => result.map(|text| parse_sections(&text)),
        }
    };
    let config = read_sections("AWS_CONFIG_FILE", "~/.aws/config")?;
    let credentials = read_sections("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")?;
    let selected_name =
        settings.get("AWS_PROFILE").or(settings.get("AWS_DEFAULT_PROFILE")).cloned();
    let name = selected_name.as_deref().unwrap_or("default");
    // A later section overrides an earlier one.
    let sections = [
        config.get(name).filter(|_| name == "default"),
        config.get(&format!("profile {name}")),
        credentials.get(name),
    ];
    if name != "default" && sections.iter().all(Option::is_none) {
        let message = format!("the AWS profile `{name}` is not in the config or credentials file");
        return Err(io::Error::other(message));
    }
    let profile: Settings = sections.into_iter().flatten().flat_map(Clone::clone).collect();

    let has_web_identity =
        selected_name.is_none() && settings.contains_key("AWS_WEB_IDENTITY_TOKEN_FILE");
    if !settings.contains_key(ACCESS_KEY_ID)
        && !has_web_identity
        && let Some(credentials) = load_credentials(name, &profile)
            .with_context(|| format!("get the credentials of the AWS profile `{name}`"))?
    {
        settings.insert(ACCESS_KEY_ID.into(), credentials.access_key_id);
        settings.insert(SECRET_ACCESS_KEY.into(), credentials.secret_access_key);
        settings.remove(SESSION_TOKEN);
        settings.extend(credentials.session_token.map(|token| (SESSION_TOKEN.into(), token)));
    }
    if let Some(region) = settings.get("AWS_DEFAULT_REGION").or(profile.get("region")).cloned() {
        settings.entry("AWS_REGION".into()).or_insert(region);
    }
    let services = profile.get("services").and_then(|name| config.get(&format!("services {name}")));
    let endpoint =
        services.and_then(|keys| keys.get("s3.endpoint_url")).or(profile.get("endpoint_url"));
    if let Some(endpoint) = endpoint
        && !ENDPOINT_VARIABLES.iter().any(|name| settings.contains_key(*name))
    {
        // A profile has no key that corresponds to this variable.
        if endpoint.starts_with("http://") {
            settings.entry("AWS_ALLOW_HTTP".into()).or_insert("true".into());
        }
        settings.insert("AWS_ENDPOINT".into(), endpoint.clone());
    }
    Ok(settings)
}

/// Returns `None` if `profile` has no source of credentials.
fn load_credentials(name: &str, profile: &Settings) -> io::Result<Option<AwsCredentials>> {
    if DELEGATED_KEYS.iter().any(|key| profile.contains_key(*key)) {
        let arguments =
            ["aws", "configure", "export-credentials", "--format=process", "--profile", name];
        return run_credential_process(&arguments.map(String::from)).map(Some);
    }
    match (profile.get("aws_access_key_id"), profile.get("aws_secret_access_key")) {
        (Some(access_key_id), Some(secret_access_key)) => Ok(Some(AwsCredentials {
            access_key_id: access_key_id.clone(),
            secret_access_key: secret_access_key.clone(),
            session_token: profile.get("aws_session_token").cloned(),
        })),
        (None, None) => profile
            .get("credential_process")
            .map(|command| run_credential_process(&shlex::split(command).unwrap_or_default()))
            .transpose(),
        _ => Err(io::Error::other("it needs both aws_access_key_id and aws_secret_access_key")),
    }
}

fn run_credential_process(command: &[String]) -> io::Result<AwsCredentials> {
    let (program, arguments) = command
        .split_first()
        .ok_or_else(|| io::Error::other("credential_process is not a command"))?;
    let output = run_credential_program(Command::new(program).args(arguments), "")
        .with_path("run", program)?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{program} failed: {}", message.trim())));
    }
    // serde's message can quote a value.
    serde_json::from_slice(&output.stdout).map_err(|_| {
        io::Error::other(format!("the output of {program} has no AccessKeyId and SecretAccessKey"))
    })
}

/// Parses AWS's dialect of INI, in which an indented key after an empty value is nested. Such a key
/// is returned as `PARENT.KEY`.
fn parse_sections(text: &str) -> BTreeMap<String, Settings> {
    let mut sections = BTreeMap::<String, Settings>::new();
    let mut section_name = String::new();
    let mut parent = None::<(String, usize)>;
    for line in text.lines() {
        let indentation = line.len() - line.trim_start().len();
        let comment_start =
            [" #", " ;", "\t#", "\t;"].iter().flat_map(|text| line.find(text)).min();
        let line = line[..comment_start.unwrap_or(line.len())].trim();
        if let Some((header, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section_name = shlex::split(header).unwrap_or_default().join(" ");
            sections.entry(section_name.clone()).or_default();
            parent = None;
        } else if let Some((key, value)) = line.split_once('=')
            && !line.starts_with(['#', ';'])
        {
            let key = key.trim().to_ascii_lowercase();
            parent.take_if(|(_, parent_indentation)| indentation <= *parent_indentation);
            if value.trim().is_empty() {
                parent.get_or_insert((key, indentation));
                continue;
            }
            let key = parent.as_ref().map_or(key.clone(), |(parent, _)| format!("{parent}.{key}"));
            sections.entry(section_name.clone()).or_default().insert(key, value.trim().into());
        }
    }
    sections
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = r#"[default]
region = eu-west-1 # comment
[profile  minio]
services = local
s3 =
  region = nested
credential_process = echo '{"Version": 1, "AccessKeyId": "P", "SecretAccessKey": "p", "SessionToken": "t"}'
[services local]
s3 =
  endpoint_url = http://127.0.0.1:9000
[profile broken]
credential_process = false
"#;
    const CREDENTIALS: &str =
        "\u{feff}[default]\r\n; comment\r\nAWS_ACCESS_KEY_ID=D\r\naws_secret_access_key = d+/=\r\n";

    fn load_settings(variables: &[(&str, &str)]) -> io::Result<String> {
        let home = tempfile::tempdir()?;
        fs_err::create_dir(home.path().join(".aws"))?;
        fs_err::write(home.path().join(".aws/config"), CONFIG)?;
        fs_err::write(home.path().join(".aws/credentials"), CREDENTIALS)?;
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        let settings = apply_profile(variables.collect(), home.path().into())?;
        Ok(Vec::from_iter(settings.into_values()).join(" "))
    }

    #[test]
    fn profile_supplies_what_the_environment_does_not() {
        assert_eq!(load_settings(&[]).unwrap(), "D eu-west-1 d+/=");
        let variables = [(ACCESS_KEY_ID, "E"), (SECRET_ACCESS_KEY, "e")];
        assert_eq!(load_settings(&variables).unwrap(), "E eu-west-1 e");
        assert_eq!(
            load_settings(&[("AWS_PROFILE", "minio")]).unwrap(),
            "P true http://127.0.0.1:9000 minio p t"
        );
    }

    #[test]
    fn unusable_profile_is_an_error() {
        for (name, expected) in [("missing", "is not in the config"), ("broken", "false failed")] {
            let error = load_settings(&[("AWS_PROFILE", name)]).unwrap_err().to_string();
            assert!(error.contains(name) && error.contains(expected), "{error}");
        }
    }
}
