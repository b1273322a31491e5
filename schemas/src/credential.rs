//! Heuristics that detect credential paths and secret environment variables. The workspace copy
//! omits such files, the diff reports reads of them, and the recorder masks such values.

const CREDENTIAL_DIRECTORIES: [&str; 7] =
    [".aws", ".azure", ".gnupg", ".kube", ".ssh", ".config/gcloud", ".config/gh"];
const CREDENTIAL_FILES: [&str; 18] = [
    ".git/credentials",
    ".git-credentials",
    ".netrc",
    ".pgpass",
    ".pypirc",
    ".vault-token",
    "id_dsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
    "id_rsa",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".docker/config.json",
    ".gemini/oauth_creds.json",
];
const CREDENTIAL_EXTENSIONS: [&str; 8] =
    ["env", "jks", "key", "keystore", "p12", "pfx", "ppk", "tfstate"];
/// Name parts that mark a template such as `.env.example`, which has no real values.
const EXAMPLE_MARKERS: [&str; 5] = ["defaults", "dist", "example", "sample", "template"];

/// Returns whether `path` matches a known credential file, directory or file extension.
pub fn is_credential_path(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let env_suffix = name.strip_prefix(".envrc").or(name.strip_prefix(".env"));
    let is_example = name.split(['.', '-', '_']).any(|part| EXAMPLE_MARKERS.contains(&part));
    let extension =
        name.trim_end_matches(".backup").rsplit_once('.').map(|(_, extension)| extension);
    let has_credential_name = !is_example
        && (env_suffix.is_some_and(|remainder| !remainder.starts_with(char::is_alphabetic))
            || extension.is_some_and(|extension| CREDENTIAL_EXTENSIONS.contains(&extension)));
    let has_path_suffix = |path: &str, suffix: &str| {
        path.strip_suffix(suffix)
            .is_some_and(|remainder| remainder.is_empty() || remainder.ends_with('/'))
    };
    let mut ancestors = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
    has_credential_name
        || CREDENTIAL_FILES.iter().any(|suffix| has_path_suffix(path, suffix))
        || ancestors.any(|ancestor| {
            CREDENTIAL_DIRECTORIES.iter().any(|suffix| has_path_suffix(ancestor, suffix))
        })
}

/// Returns whether `name` contains a secret keyword, or `value` contains a URL with user info or a
/// sequence of 20 or more letters and digits.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    const SECRET_KEYWORDS: [&str; 9] =
        ["AUTH", "COOKIE", "CRED", "KEY", "PASS", "PWD", "SECRET", "SESSION", "TOKEN"];
    let name = name.to_ascii_uppercase();
    let has_url_userinfo = value
        .split("://")
        .skip(1)
        .any(|remainder| remainder.split('/').next().is_some_and(|host| host.contains('@')));
    let is_token = |segment: &str| {
        segment.len() >= 20
            && segment.contains(char::is_numeric)
            && segment.contains(char::is_alphabetic)
    };
    SECRET_KEYWORDS.iter().any(|keyword| name.contains(keyword))
        || has_url_userinfo
        || value.split(|character: char| !character.is_alphanumeric()).any(is_token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_variables_are_detected_by_name_or_value() {
        for (name, value) in
            [("Api_Key", "x"), ("DB", "postgres://u:p@db/x"), ("X", "sk-a1b2c3d4e5f6g7h8i9j0k1")]
        {
            assert!(is_secret_variable(name, value), "{name}");
        }
        assert!(!is_secret_variable("PATH", "/usr/lib/x86_64-linux-gnu:/opt/@scope"));
    }

    #[test]
    fn credential_paths_are_detected() {
        for path in [
            ".env",
            "a/.env.local",
            "prod.env",
            ".env-prod",
            ".env~",
            ".envrc.local",
            "a.tfstate.backup",
            "tls/a.key",
            ".ssh",
            "/home/a/.aws/config",
            "id_rsa",
        ] {
            assert!(is_credential_path(path), "{path}");
        }
    }

    #[test]
    fn similar_paths_are_not_credentials() {
        for path in [
            ".env.example",
            "sample.env",
            ".environment",
            "env",
            "src/env.rs",
            "id_rsa.pub",
            "my.ssh/x",
            "a/auth.json",
        ] {
            assert!(!is_credential_path(path), "{path}");
        }
    }
}
