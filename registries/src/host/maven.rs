//! The mirrors and repositories in Maven's settings.xml.

use roxmltree::{Document, Node};

use super::environment::{HostEnvironment, SettingsError};
use super::settings::RegistrySettings;

/// In decreasing precedence.
const FILES: [&str; 4] = [
    "~/.m2/settings.xml",
    "$MAVEN_HOME/conf/settings.xml",
    "$M2_HOME/conf/settings.xml",
    "/etc/maven/settings.xml",
];

pub(super) fn read_settings(
    host: &HostEnvironment,
    settings: &mut RegistrySettings,
) -> Result<(), SettingsError> {
    let files = host.read_files(&FILES)?;
    let mut documents = Vec::new();
    for file in &files {
        documents.push(Document::parse(&file.text).map_err(|error| SettingsError::Syntax {
            path: file.source.clone(),
            format: "XML",
            line: error.pos().row as usize,
        })?);
    }
    let read_text = |node: Node, name| {
        let text = select_elements(node, &[name]).first().and_then(Node::text).unwrap_or_default();
        host.expand_variables(text.trim(), "${env.")
    };
    let select_all = |path: &[&str]| {
        let mut elements = Vec::new();
        for (document, file) in documents.iter().zip(&files) {
            let nodes = select_elements(document.root_element(), path);
            elements.extend(nodes.into_iter().map(|node| (node, &file.source)));
        }
        elements
    };
    let mirrors = select_all(&["mirrors", "mirror"]);
    let find_mirror = |repository_id: &str| {
        let mut mirrors = mirrors.iter().copied();
        mirrors.find(|(node, _)| is_mirror_of(&read_text(*node, "mirrorOf"), repository_id))
    };

    // Each repository's id and element, or the element of its mirror.
    let mut repositories =
        Vec::from_iter(find_mirror("central").map(|item| ("central".into(), item)));
    let active_ids = select_all(&["activeProfiles", "activeProfile"]);
    for (profile, source) in select_all(&["profiles", "profile"]) {
        let profile_id = read_text(profile, "id");
        let is_listed =
            active_ids.iter().any(|(node, _)| node.text().map(str::trim) == Some(&profile_id));
        let is_default = select_elements(profile, &["activation"])
            .into_iter()
            .any(|activation| read_text(activation, "activeByDefault") == "true");
        if is_listed || is_default {
            for repository in select_elements(profile, &["repositories", "repository"]) {
                let id = read_text(repository, "id");
                let element = find_mirror(&id).unwrap_or((repository, source));
                repositories.push((id, element));
            }
        }
    }
    let servers = select_all(&["servers", "server"]);
    for (id, (node, source)) in repositories {
        let url = read_text(node, "url");
        if settings.mirrors.iter().any(|mirror| url.parse().as_ref() == Ok(&mirror.url)) {
            continue;
        }
        let server =
            servers.iter().find(|(server, _)| read_text(*server, "id") == read_text(node, "id"));
        let [username, password] = ["username", "password"]
            .map(|name| server.map_or_default(|(server, _)| read_text(*server, name)));
        if password.starts_with('{') && password.ends_with('}') {
            let problem = "its password is encrypted; use `${env.NAME}` as the password";
            return Err(settings.build_error(source, problem));
        }
        let name =
            (id != "central").then(|| id.replace(|item: char| !item.is_ascii_alphanumeric(), "-"));
        if let Some(mirror) = settings.add_mirror(&url, name.as_deref(), source)? {
            mirror.set_basic_login(&username, &password);
        }
    }
    Ok(())
}

fn is_mirror_of(patterns: &str, repository_id: &str) -> bool {
    let mut patterns = patterns.split(',').map(str::trim);
    !patterns.clone().any(|pattern| pattern.strip_prefix('!') == Some(repository_id))
        && patterns.any(|pattern| matches!(pattern, "*" | "external:*") || pattern == repository_id)
}

fn select_elements<'a, 'input>(root: Node<'a, 'input>, path: &[&str]) -> Vec<Node<'a, 'input>> {
    path.iter().fold(vec![root], |parents, name| {
        let children = parents.iter().flat_map(Node::children);
        children.filter(|child| child.tag_name().name() == *name).collect()
    })
}
