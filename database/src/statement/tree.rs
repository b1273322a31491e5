//! Classifies statements by their parse trees, including nested statements and function bodies. A
//! statement type that is not listed here is denied.

use alibi_schemas::database::DATABASE_ALIAS;
use alibi_schemas::manifest::StatementKind::{Dynamic, Read, Schema, Write};
use alibi_schemas::manifest::StatementLimits;
use pg_query::protobuf::{
    CopyStmt, CreateFunctionStmt, DefineStmt, DiscardMode, InsertStmt, ObjectType, RangeVar,
    SelectStmt, TransactionStmtKind, VariableSetKind, VariableSetStmt, WithClause,
};
use pg_query::{Node, NodeEnum, ParserOptions};

use super::checked::{PreparedStatementAction, StatementEffects};
use super::denial::{CheckResult, SYNTAX_RULE, StatementDenial, require_kind};
use super::functions::check_function_names;
use super::nodes::{find_option_values, get_inner_node, get_literal_text};
use super::plpgsql::{EmbeddedSql, list_embedded_sql};
use super::settings::{check_setting, is_role_setting};
use super::tokens::{SqlToken, tokenize_sql};

/// The maximum nesting of function bodies and `DO` blocks that is analysed.
const MAX_BODY_DEPTH: usize = 4;
const MAX_WRITTEN_TABLE_COUNT: usize = 64;

pub struct TreeChecker<'a> {
    limits: &'a StatementLimits,
    effects: StatementEffects,
    depends_on_literals: bool,
    /// The number of function bodies and `DO` blocks that enclose the current statement.
    body_depth: usize,
}

impl<'a> TreeChecker<'a> {
    pub fn new(limits: &'a StatementLimits) -> Self {
        Self {
            limits,
            effects: StatementEffects::default(),
            depends_on_literals: false,
            body_depth: 0,
        }
    }

    /// Returns the effects of the statements that were checked since the last call.
    pub fn take_effects(&mut self) -> StatementEffects {
        std::mem::take(&mut self.effects)
    }

    /// Returns whether the result of any check so far depends on the value of a literal.
    pub fn depends_on_literals(&self) -> bool {
        self.depends_on_literals
    }

    pub fn check_tokens(&mut self, tokens: &[SqlToken<'_>]) -> CheckResult {
        self.depends_on_literals |= check_function_names(tokens, self.limits)?;
        Ok(())
    }

    pub fn check_statement(&mut self, statement: Option<&Node>) -> CheckResult {
        use NodeEnum::*;
        let Some(statement) = get_inner_node(statement) else { return Ok(()) };
        match statement {
            SelectStmt(select) => self.check_select(select),
            ReturnStmt(_) | FetchStmt(_) | ClosePortalStmt(_) => self.check_read(),
            InsertStmt(insert) => self.check_insert(insert),
            UpdateStmt(update) => {
                self.check_write(update.relation.as_ref(), update.with_clause.as_ref())
            }
            DeleteStmt(delete) => {
                self.check_write(delete.relation.as_ref(), delete.with_clause.as_ref())
            }
            MergeStmt(merge) => {
                self.check_write(merge.relation.as_ref(), merge.with_clause.as_ref())
            }
            TruncateStmt(truncate) => self.check_statements(&truncate.relations),
            RangeVar(table) => self.check_write(Some(table), None),
            CallStmt(_) | RefreshMatViewStmt(_) => self.check_write(None, None),
            VacuumStmt(_) | ReindexStmt(_) | ClusterStmt(_) => {
                require_kind(self.limits, Write, "maintenance")
            }
            CopyStmt(copy) => self.check_copy(copy),

            List(list) => self.check_statements(&list.items),
            CommonTableExpr(expression) => self.check_statement(expression.ctequery.as_deref()),
            DeclareCursorStmt(cursor) => self.check_statement(cursor.query.as_deref()),
            ExplainStmt(explain) => self.check_statement(explain.query.as_deref()),
            PrepareStmt(prepare) => {
                self.check_statement(prepare.query.as_deref())?;
                self.set_prepared_action(PreparedStatementAction::Prepare(prepare.name.clone()))
            }
            ExecuteStmt(execute) => {
                self.set_prepared_action(PreparedStatementAction::Execute(execute.name.clone()))
            }
            DeallocateStmt(deallocate) if deallocate.isall => {
                self.set_prepared_action(PreparedStatementAction::DeallocateAll)
            }
            DeallocateStmt(deallocate) => self
                .set_prepared_action(PreparedStatementAction::Deallocate(deallocate.name.clone())),
            DiscardStmt(discard) if discard.target() == DiscardMode::DiscardAll => {
                self.set_prepared_action(PreparedStatementAction::DeallocateAll)
            }
            DoStmt(block) => self.check_body(&block.args),

            VariableSetStmt(set) => self.check_set(set),
            // A prepared transaction outlives its session, and prevents dropping its database.
            TransactionStmt(transaction)
                if transaction.kind() >= TransactionStmtKind::TransStmtPrepare =>
            {
                forbid_action("database.server", "use two-phase commit")
            }
            TransactionStmt(transaction) => self.check_transaction_modes(&transaction.options),
            VariableShowStmt(_)
            | DiscardStmt(_)
            | ConstraintsSetStmt(_)
            | LockStmt(_)
            | ListenStmt(_)
            | UnlistenStmt(_)
            | NotifyStmt(_) => Ok(()),

            CreateFunctionStmt(function) => self.check_create_function(function),
            AlterFunctionStmt(function) => {
                self.check_schema_change()?;
                self.check_set_clauses(&function.actions)
            }
            RuleStmt(rule) => {
                self.check_schema_change()?;
                self.check_deferred_code(|checker| checker.check_statements(&rule.actions))
            }
            CreateTableAsStmt(table) => {
                self.check_schema_change()?;
                self.check_statement(table.query.as_deref())
            }
            CreateSchemaStmt(schema) => {
                self.check_schema_change()?;
                self.check_statements(&schema.schema_elts)
            }
            DefineStmt(define) => self.check_define(define),
            DropStmt(drop) => self.check_object_change(drop.remove_type()),
            RenameStmt(rename) => self.check_object_change(rename.rename_type()),
            GrantStmt(grant) => self.check_object_change(grant.objtype()),
            CommentStmt(comment) => self.check_object_change(comment.objtype()),
            AlterOwnerStmt(alter) => self.check_object_change(alter.object_type()),
            AlterCollationStmt(_)
            | AlterDefaultPrivilegesStmt(_)
            | AlterDomainStmt(_)
            | AlterEnumStmt(_)
            | AlterExtensionStmt(_)
            | AlterObjectSchemaStmt(_)
            | AlterOperatorStmt(_)
            | AlterPolicyStmt(_)
            | AlterSeqStmt(_)
            | AlterStatsStmt(_)
            | AlterTableStmt(_)
            | AlterTsconfigurationStmt(_)
            | AlterTsdictionaryStmt(_)
            | AlterTypeStmt(_)
            | CompositeTypeStmt(_)
            | CreateCastStmt(_)
            | CreateDomainStmt(_)
            | CreateEnumStmt(_)
            | CreateExtensionStmt(_)
            | CreatePolicyStmt(_)
            | CreateRangeStmt(_)
            | CreateSeqStmt(_)
            | CreateStatsStmt(_)
            | CreateStmt(_)
            | CreateTrigStmt(_)
            | IndexStmt(_)
            | ViewStmt(_) => self.check_schema_change(),

            CreateRoleStmt(_) | AlterRoleStmt(_) | AlterRoleSetStmt(_) | DropRoleStmt(_)
            | GrantRoleStmt(_) | ReassignOwnedStmt(_) => {
                forbid_action("database.role", "create or change a role")
            }
            _ => forbid_action(
                "database.server",
                "change other databases, the server, or its own database's settings",
            ),
        }
    }

    fn check_statements(&mut self, statements: &[Node]) -> CheckResult {
        statements.iter().try_for_each(|statement| self.check_statement(Some(statement)))
    }

    fn check_read(&self) -> CheckResult {
        require_kind(self.limits, Read, "reading rows")
    }

    fn check_schema_change(&mut self) -> CheckResult {
        self.effects.is_mutation = true;
        require_kind(self.limits, Schema, "changing the schema")
    }

    /// Denies changes to objects that all databases of the server share.
    fn check_object_change(&mut self, object_type: ObjectType) -> CheckResult {
        match object_type {
            ObjectType::ObjectDatabase
            | ObjectType::ObjectRole
            | ObjectType::ObjectTablespace
            | ObjectType::ObjectParameterAcl => {
                forbid_action("database.server", "change a database, a role or the server")
            }
            _ => self.check_schema_change(),
        }
    }

    fn check_write(
        &mut self,
        table: Option<&RangeVar>,
        with_clause: Option<&WithClause>,
    ) -> CheckResult {
        if let Some(table) = table {
            if table.relname == "pg_settings" {
                return forbid_action("database.settings", "write to pg_settings");
            }
            let written_tables = &mut self.effects.written_tables;
            if written_tables.len() < MAX_WRITTEN_TABLE_COUNT
                && !written_tables.contains(&table.relname)
            {
                written_tables.push(table.relname.clone());
            }
        }
        self.effects.is_mutation = true;
        require_kind(self.limits, Write, "writing rows")?;
        self.check_with_clause(with_clause)
    }

    fn check_with_clause(&mut self, with_clause: Option<&WithClause>) -> CheckResult {
        self.check_statements(with_clause.map_or(&[], |clause| &clause.ctes))
    }

    /// Subqueries need no check, because the server allows a data-modifying `WITH` only at the top level.
    fn check_select(&mut self, select: &SelectStmt) -> CheckResult {
        self.check_read()?;
        if select.into_clause.is_some() {
            self.check_schema_change()?;
        }
        self.check_with_clause(select.with_clause.as_ref())?;
        for operand in [&select.larg, &select.rarg].into_iter().flatten() {
            self.check_select(operand)?;
        }
        Ok(())
    }

    fn check_insert(&mut self, insert: &InsertStmt) -> CheckResult {
        self.check_write(insert.relation.as_ref(), insert.with_clause.as_ref())?;
        match get_inner_node(insert.select_stmt.as_deref()) {
            // A `VALUES` list is parsed as a `SELECT`, but does not require the `read` kind.
            Some(NodeEnum::SelectStmt(select)) if !select.values_lists.is_empty() => {
                self.check_with_clause(select.with_clause.as_ref())
            }
            _ => self.check_statement(insert.select_stmt.as_deref()),
        }
    }

    fn check_copy(&mut self, copy: &CopyStmt) -> CheckResult {
        if copy.is_program || !copy.filename.is_empty() {
            return forbid_action(
                "database.server",
                "use COPY with a program or a file on the server",
            );
        }
        self.depends_on_literals = true;
        self.effects.is_copy_in = copy.is_from;
        if copy.is_from {
            self.check_write(copy.relation.as_ref(), None)?;
        } else {
            self.check_read()?;
        }
        self.check_statement(copy.query.as_deref())
    }

    fn check_set(&mut self, set: &VariableSetStmt) -> CheckResult {
        self.depends_on_literals = true;
        match set.kind() {
            VariableSetKind::VarSetValue => {
                let value = get_inner_node(set.args.first()).and_then(get_literal_text);
                // `replace_role_alias` makes this a reset of the setting.
                if is_role_setting(&set.name) && value.as_deref() == Some(DATABASE_ALIAS) {
                    return Ok(());
                }
                check_setting(self.limits, &set.name, value.as_deref())
            }
            VariableSetKind::VarSetMulti => self.check_transaction_modes(&set.args),
            // The other forms restore the proxy's initial value, or keep the current one.
            _ => Ok(()),
        }
    }

    fn check_transaction_modes(&self, modes: &[Node]) -> CheckResult {
        for value in find_option_values(modes, "transaction_read_only") {
            check_setting(
                self.limits,
                "transaction_read_only",
                get_literal_text(value).as_deref(),
            )?;
        }
        Ok(())
    }

    /// Checks the `SET` clauses among a function's `options`.
    fn check_set_clauses(&mut self, options: &[Node]) -> CheckResult {
        for value in find_option_values(options, "set") {
            if let NodeEnum::VariableSetStmt(set) = value {
                self.check_set(set)?;
            }
        }
        Ok(())
    }

    fn set_prepared_action(&mut self, action: PreparedStatementAction) -> CheckResult {
        // The proxy cannot know whether a body reaches the command, so it could record the wrong SQL.
        if self.body_depth > 0 {
            return forbid_action(SYNTAX_RULE, "use PREPARE or DEALLOCATE inside a function");
        }
        self.effects.prepared_action = Some(action);
        Ok(())
    }

    fn check_create_function(&mut self, function: &CreateFunctionStmt) -> CheckResult {
        self.check_schema_change()?;
        self.check_set_clauses(&function.options)?;
        self.check_deferred_code(|checker| match function.sql_body.as_deref() {
            Some(body) => checker.check_statement(Some(body)),
            None => checker.check_body(&function.options),
        })
    }

    /// The definition of an aggregate or an operator can name its function in a string literal.
    fn check_define(&mut self, define: &DefineStmt) -> CheckResult {
        self.depends_on_literals = true;
        for option in &define.definition {
            if let Some(NodeEnum::DefElem(element)) = &option.node
                && let Some(value) =
                    get_inner_node(element.arg.as_deref()).and_then(get_literal_text)
            {
                self.check_tokens(&tokenize_sql(&value).unwrap_or_default())?;
            }
        }
        self.check_schema_change()
    }

    /// Checks code that is defined but not executed, and discards its effects.
    fn check_deferred_code(&mut self, check: impl FnOnce(&mut Self) -> CheckResult) -> CheckResult {
        let saved_effects = self.effects.clone();
        check(self)?;
        self.effects = saved_effects;
        Ok(())
    }

    /// Checks the body of a `DO` block or a function with these `options`.
    fn check_body(&mut self, options: &[Node]) -> CheckResult {
        self.depends_on_literals = true;
        let get_option_text =
            |name| find_option_values(options, name).pop().and_then(get_literal_text);
        // The server rejects a statement that has no body.
        let Some(source) = get_option_text("as") else { return Ok(()) };
        let Some(tokens) = tokenize_sql(&source).ok().filter(|_| self.body_depth < MAX_BODY_DEPTH)
        else {
            return self.check_opaque_code();
        };
        self.check_tokens(&tokens)?;
        self.body_depth += 1;
        let result = match get_option_text("language").as_deref().unwrap_or("plpgsql") {
            "sql" => self.check_sql_source(&source),
            "plpgsql" => self.check_plpgsql_source(&source, &tokens),
            _ => self.check_opaque_code(),
        };
        self.body_depth -= 1;
        result
    }

    fn check_opaque_code(&mut self) -> CheckResult {
        self.effects.is_mutation = true;
        require_kind(self.limits, Dynamic, "code that cannot be checked before execution")
    }

    fn check_sql_source(&mut self, source: &str) -> CheckResult {
        let Ok(parse_result) = pg_query::parse(source, ParserOptions::DEFAULT) else {
            return self.check_opaque_code();
        };
        for raw_statement in &parse_result.protobuf.stmts {
            self.check_statement(raw_statement.stmt.as_deref())?;
        }
        Ok(())
    }

    fn check_plpgsql_source(&mut self, source: &str, tokens: &[SqlToken<'_>]) -> CheckResult {
        let Some(statements) = list_embedded_sql(source, tokens) else {
            return self.check_opaque_code();
        };
        statements.into_iter().try_for_each(|statement| match statement {
            EmbeddedSql::Statement { text, .. } => self.check_sql_source(&text),
            EmbeddedSql::Dynamic => {
                self.effects.is_mutation = true;
                require_kind(self.limits, Dynamic, "EXECUTE of a string")
            }
        })
    }
}

fn forbid_action(rule: &'static str, action: &str) -> CheckResult {
    Err(StatementDenial::from_forbidden_action(rule, action))
}
