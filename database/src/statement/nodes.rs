//! Accessors for the nodes of a parse tree.

use pg_query::protobuf::a_const;
use pg_query::{Node, NodeEnum};

pub fn get_inner_node(node: Option<&Node>) -> Option<&NodeEnum> {
    node?.node.as_ref()
}

/// Returns the argument of each option called `name`, such as `language` or `as`.
pub fn find_option_values<'a>(options: &'a [Node], name: &str) -> Vec<&'a NodeEnum> {
    let get_value = |option: &'a Node| match &option.node {
        Some(NodeEnum::DefElem(element)) if element.defname == name => {
            get_inner_node(element.arg.as_deref())
        }
        _ => None,
    };
    options.iter().filter_map(get_value).collect()
}

/// Returns the text of a string or integer literal, or of the first item of a list.
pub fn get_literal_text(node: &NodeEnum) -> Option<String> {
    match node {
        NodeEnum::String(string) => Some(string.sval.clone()),
        NodeEnum::Integer(integer) => Some(integer.ival.to_string()),
        NodeEnum::List(list) => get_literal_text(get_inner_node(list.items.first())?),
        NodeEnum::AConst(constant) => match constant.val.as_ref()? {
            a_const::Val::Sval(string) => Some(string.sval.clone()),
            a_const::Val::Ival(integer) => Some(integer.ival.to_string()),
            _ => None,
        },
        _ => None,
    }
}
