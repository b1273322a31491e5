//! Recognizes the statements with which frameworks create and drop their temporary databases. The
//! proxy never forwards their text: it builds a new statement from a [`DatabaseCommand`].

use alibi_schemas::database::DATABASE_ALIAS;
use pg_query::NodeEnum;
use pg_query::protobuf::{CreatedbStmt, ObjectType, RoleSpec, RoleSpecType};

use super::denial::StatementDenial;
use super::nodes::{get_inner_node, get_literal_text};

/// The options of `CREATE DATABASE` that affect only the new database's content.
const FORWARDED_OPTIONS: [&str; 8] = [
    "builtin_locale",
    "icu_locale",
    "icu_rules",
    "lc_collate",
    "lc_ctype",
    "locale",
    "locale_provider",
    "strategy",
];
/// Option values that equal the server's default.
const DEFAULT_OPTIONS: [(&str, &str); 9] = [
    ("allow_connections", "true"),
    ("connection_limit", "-1"),
    ("encoding", "unicode"),
    ("encoding", "utf-8"),
    ("encoding", "utf8"),
    ("is_template", "false"),
    ("tablespace", "pg_default"),
    ("template", "template0"),
    ("template", "template1"),
];

/// A statement about the database that the task calls `name`.
#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseCommand {
    pub name: String,
    pub action: DatabaseAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DatabaseAction {
    /// Without a `template`, the new database is empty.
    Create {
        template: Option<String>,
        options: Vec<(&'static str, String)>,
    },
    Drop {
        is_optional: bool,
        is_forced: bool,
    },
    /// `ALTER DATABASE … OWNER TO` the task's role, which is the owner already.
    SetOwner,
    /// `GRANT … ON DATABASE … TO` the task's role.
    Grant,
}

impl DatabaseCommand {
    /// Returns `None` if `statement` is not one of the supported commands.
    pub fn from_statement(statement: &NodeEnum) -> Result<Option<Self>, StatementDenial> {
        let (name, action) = match statement {
            NodeEnum::CreatedbStmt(create) => {
                (Some(create.dbname.clone()), parse_create_options(create)?)
            }
            // `FORCE` is the only option.
            NodeEnum::DropdbStmt(drop) => (
                Some(drop.dbname.clone()),
                DatabaseAction::Drop {
                    is_optional: drop.missing_ok,
                    is_forced: !drop.options.is_empty(),
                },
            ),
            NodeEnum::AlterOwnerStmt(alter)
                if alter.object_type() == ObjectType::ObjectDatabase
                    && alter.newowner.as_ref().is_some_and(is_task_role) =>
            {
                let name = get_inner_node(alter.object.as_deref()).and_then(get_literal_text);
                (name, DatabaseAction::SetOwner)
            }
            NodeEnum::GrantStmt(grant)
                if grant.is_grant
                    && grant.objtype() == ObjectType::ObjectDatabase
                    && let ([object], [grantee]) = (&grant.objects[..], &grant.grantees[..])
                    && let Some(NodeEnum::RoleSpec(role)) = &grantee.node
                    && is_task_role(role) =>
            {
                (object.node.as_ref().and_then(get_literal_text), DatabaseAction::Grant)
            }
            _ => return Ok(None),
        };
        Ok(name.map(|name| Self { name, action }))
    }
}

fn is_task_role(role: &RoleSpec) -> bool {
    match role.roletype() {
        RoleSpecType::RolespecCstring => role.rolename == DATABASE_ALIAS,
        role_type => role_type != RoleSpecType::RolespecPublic,
    }
}

fn parse_create_options(create: &CreatedbStmt) -> Result<DatabaseAction, StatementDenial> {
    let mut template = None;
    let mut options = Vec::new();
    for option in &create.options {
        let Some(NodeEnum::DefElem(option)) = &option.node else { continue };
        // The value `DEFAULT` has no argument.
        let Some(argument) = get_inner_node(option.arg.as_deref()) else { continue };
        let name = &*option.defname;
        let value = get_literal_text(argument).unwrap_or_default();
        if let Some(name) = FORWARDED_OPTIONS.into_iter().find(|forwarded| *forwarded == name) {
            options.push((name, value));
        } else if DEFAULT_OPTIONS.contains(&(name, &value.to_ascii_lowercase()))
            || name == "owner" && value == DATABASE_ALIAS
        {
            continue;
        } else if name == "template" {
            template = Some(value);
        } else {
            let rule = if name == "owner" { "database.role" } else { "database.server" };
            let action = format!("create a database with this value of the option `{name}`");
            return Err(StatementDenial::from_forbidden_action(rule, action));
        }
    }
    Ok(DatabaseAction::Create { template, options })
}
