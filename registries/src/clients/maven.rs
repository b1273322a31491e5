//! Configures Maven and its wrapper.

use super::settings::{ClientSettings, MirrorAccess};

/// Debian's Maven reads this path by default, and Maven 3.9 or later through `MAVEN_ARGS`.
const SETTINGS_PATH: &str = "/etc/maven/settings.xml";

pub(super) fn configure_client(mirrors: &[MirrorAccess], settings: &mut ClientSettings) {
    if mirrors.is_empty() {
        return;
    }
    let [mut servers, mut repositories, mut plugin_repositories] = [const { String::new() }; 3];
    let mut replacement = None;
    let mut mirror_of = String::from("*");
    for (index, mirror) in mirrors.iter().enumerate() {
        let id = format!("alibi-mirror-{index}");
        let location = format!("<id>{id}</id><url>{}</url>", mirror.url);
        if let Some((username, password)) = mirror.basic_login {
            servers += &format!(
                "<server><id>{id}</id><username>{username}</username><password>{password}</password></server>"
            );
        }
        if mirror.name.is_some() {
            repositories += &format!("<repository>{location}</repository>");
            plugin_repositories += &format!("<pluginRepository>{location}</pluginRepository>");
            mirror_of += &format!(",!{id}");
        } else if replacement.is_none() {
            replacement = Some(location);
            settings.set_variables(&["MVNW_REPOURL"], mirror.url.trim_end_matches('/'));
            let (username, password) = mirror.basic_login.unwrap_or_default();
            settings.set_variables(&["MVNW_USERNAME"], username);
            settings.set_variables(&["MVNW_PASSWORD"], password);
        }
    }
    let replacement = replacement.map_or_default(|location| {
        format!("<mirror>{location}<mirrorOf>{mirror_of}</mirrorOf></mirror>")
    });
    let text = format!(
        "<settings>\n<servers>{servers}</servers>\n<mirrors>{replacement}</mirrors>\n\
         <profiles><profile><id>alibi</id><repositories>{repositories}</repositories>\
         <pluginRepositories>{plugin_repositories}</pluginRepositories></profile></profiles>\n\
         <activeProfiles><activeProfile>alibi</activeProfile></activeProfiles>\n</settings>\n"
    );
    settings.add_file(SETTINGS_PATH, text);
    settings.set_variables(&["MAVEN_ARGS"], &format!("--global-settings {SETTINGS_PATH}"));
}
