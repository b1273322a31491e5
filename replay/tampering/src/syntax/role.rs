//! Maps the node kinds of all grammars to the few roles that the analysis distinguishes.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Arguments,
    Assert,
    Assignment,
    Attribute,
    Block,
    Call,
    /// An arm of a `match` or `switch`.
    Case,
    Catch,
    /// A class, a trait or a module.
    Class,
    Collection,
    Comment,
    Conditional,
    Function,
    Lambda,
    Loop,
    Number,
    Pair,
    Parameters,
    Return,
    String,
    Try,
    With,
    Other,
}

/// Returns the role of a named node. No two grammars use one of these kinds with different meanings.
pub(crate) fn get_role(kind: &str) -> Role {
    match kind {
        "arguments" | "argument_list" | "value_arguments" => Role::Arguments,
        "assert_statement" => Role::Assert,
        "assignment" | "assignment_expression" | "assignment_statement" | "variable_declarator" => {
            Role::Assignment
        }
        "let_declaration" | "const_item" | "short_var_declaration" | "var_spec" | "const_spec" => {
            Role::Assignment
        }
        "init_declarator" | "property_declaration" | "augmented_assignment" => Role::Assignment,
        "decorator" | "attribute_item" | "inner_attribute_item" | "attribute_list" => {
            Role::Attribute
        }
        "annotation" | "marker_annotation" => Role::Attribute,
        "block" | "statement_block" | "compound_statement" | "body_statement"
        | "statement_list" => Role::Block,
        "call"
        | "call_expression"
        | "macro_invocation"
        | "method_invocation"
        | "invocation_expression" => Role::Call,
        "function_call_expression" | "member_call_expression" | "scoped_call_expression" => {
            Role::Call
        }
        "match_arm" | "case_clause" | "switch_case" | "expression_case" | "switch_rule"
        | "when" => Role::Case,
        "except_clause" | "catch_clause" | "catch_block" | "rescue" => Role::Catch,
        "class_definition" | "class_declaration" | "abstract_class_declaration" | "class" => {
            Role::Class
        }
        "mod_item" | "trait_item" | "interface_declaration" => Role::Class,
        "list" | "tuple" | "array" | "array_expression" | "literal_value" | "initializer_list" => {
            Role::Collection
        }
        "array_creation_expression" | "array_initializer" | "element_value_array_initializer" => {
            Role::Collection
        }
        "comment" | "line_comment" | "block_comment" | "multiline_comment"
        | "line_continuation" => Role::Comment,
        "if_statement" | "if_expression" | "if" | "unless" | "if_modifier" | "unless_modifier" => {
            Role::Conditional
        }
        "elif_clause"
        | "elsif"
        | "conditional_expression"
        | "ternary_expression"
        | "conditional" => Role::Conditional,
        "function_definition" | "function_declaration" | "function_item" => Role::Function,
        "method_definition" | "method_declaration" | "method" | "singleton_method" => {
            Role::Function
        }
        "lambda"
        | "arrow_function"
        | "function_expression"
        | "closure_expression"
        | "func_literal" => Role::Lambda,
        "lambda_expression" | "lambda_literal" | "anonymous_function" | "do_block" => Role::Lambda,
        "for_statement" | "for_in_statement" | "for_expression" | "enhanced_for_statement" => {
            Role::Loop
        }
        "foreach_statement" | "while_statement" => Role::Loop,
        "integer" | "float" | "number" | "integer_literal" | "float_literal" | "int_literal" => {
            Role::Number
        }
        "decimal_integer_literal" | "decimal_floating_point_literal" | "hex_integer_literal" => {
            Role::Number
        }
        "real_literal" | "number_literal" => Role::Number,
        "pair" => Role::Pair,
        "parameters" | "formal_parameters" | "parameter_list" | "method_parameters" => {
            Role::Parameters
        }
        "function_value_parameters" => Role::Parameters,
        "return_statement" | "return_expression" | "return" => Role::Return,
        "string" | "template_string" | "string_literal" | "raw_string_literal" | "regex" => {
            Role::String
        }
        "interpreted_string_literal"
        | "encapsed_string"
        | "verbatim_string_literal"
        | "simple_symbol" => Role::String,
        "char_literal" | "character_literal" | "rune_literal" | "multiline_string_literal" => {
            Role::String
        }
        "try_statement" | "try_expression" | "begin" => Role::Try,
        "with_statement" => Role::With,
        _ => Role::Other,
    }
}
