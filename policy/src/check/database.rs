//! Validates the `[database]` table.

use alibi_schemas::manifest::{DatabaseConfig, EnvValue, Manifest};

use super::environment::check_variable_name;
use crate::document::{Error, ManifestDocument};

pub(super) fn check_database(
    settings: &DatabaseConfig,
    manifest: &Manifest,
    document: &ManifestDocument,
) -> Result<(), Error> {
    for (key, variable) in settings.url_variables() {
        let key = ["database", key];
        let fix = "store the URL in a host environment variable, and use that variable's name";
        document.require(
            !variable.contains("://"),
            &key,
            "expected a variable name, not a URL, which can contain a password",
            fix,
        )?;
        check_variable_name(variable, &key, document)?;
        let forwarded_variable =
            manifest.env.iter().find(|(_, value)| **value == EnvValue::Host(variable.clone()));
        if let Some((name, _)) = forwarded_variable {
            let problem = format!(
                "the host variable {variable} is a database login, and this entry exposes it to the sandbox"
            );
            document.require(
                false,
                &["env", name],
                &problem,
                "remove this entry, and use DATABASE_URL in the sandbox",
            )?;
        }
    }
    let is_valid_name = |name: &String| {
        (1..64).contains(&name.len())
            && name
                .chars()
                .all(|character| character.is_alphanumeric() || "-._".contains(character))
    };
    let checks = [
        (
            settings.template.iter().all(is_valid_name),
            "template",
            "invalid database name",
            "use up to 63 letters, digits, `-`, `.` and `_`",
        ),
        (
            settings.template.is_none() || settings.schema_from.is_none(),
            "schema_from",
            "the database has two sources",
            "keep one of `template` and `schema_from`",
        ),
        (
            !settings.allow.is_empty(),
            "allow",
            "no statement is allowed",
            "list one or more of \"read\", \"write\", \"schema\" and \"dynamic\"",
        ),
        (
            (1..=100).contains(&settings.connections),
            "connections",
            "`connections` is out of range",
            "use a value from 1 to 100",
        ),
        (
            settings.statement_size.0 <= 8 << 20,
            "statement_size",
            "`statement_size` is out of range",
            "use at most 8MiB",
        ),
        (
            settings.size.0 >= 16 << 20,
            "size",
            "`size` is too small: an empty database uses about 8MiB",
            "use at least 16MiB",
        ),
        (settings.rows > 0, "rows", "`rows` is zero", "use a positive integer"),
    ];
    for (is_valid, key, problem, fix) in checks {
        document.require(is_valid, &["database", key], problem, fix)?;
    }
    Ok(())
}
