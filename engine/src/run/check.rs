//! Applies the checks of a run's start to a request, without starting anything.

use std::env;

use alibi_policy::{SourceError, resolve_source};
use alibi_schemas::manifest::{AnchoredPath, CredentialSource, EnvValue};

use super::image::resolve_image_source;
use crate::database::resolve_seed_path;
use crate::error::Result;
use crate::home::Home;
use crate::request::Request;
use crate::workspace::WorkspaceDrive;

impl Request {
    /// Returns the error that a start would return for the manifest's image, sources or seed.
    ///
    /// On success, returns a message for each variable or secret file that the run needs and that
    /// this process lacks. No secret is read, because the manifest may not be approved.
    pub fn check_inputs(&self, home: &Home) -> Result<Vec<String>> {
        let manifest = self.policy.manifest();
        resolve_image_source(self, &home.store)?;
        WorkspaceDrive::check_sources(home, &Self { omits_mounts: true, ..self.clone() })?;
        let mut variables = Vec::new();
        if let Some(database) = &manifest.database {
            resolve_seed_path(database, &self.workspace)?;
            variables.extend(database.url_variables().map(|(_, name)| name));
        }
        for value in manifest.env.values() {
            if let EnvValue::Host(name) = value {
                variables.push(name);
            }
        }
        let mut messages = Vec::new();
        for credential in manifest.credentials.values() {
            match &credential.source {
                CredentialSource::Variable(name) => variables.push(name),
                CredentialSource::File(AnchoredPath::Relative(path)) => {
                    match resolve_source(&self.workspace, path) {
                        Err(SourceError::Unresolvable { .. }) => {
                            messages.push(format!("the file {path} does not exist"));
                        }
                        result => drop(result?),
                    }
                }
                CredentialSource::File(location @ AnchoredPath::Home(path))
                    if !env::home_dir().is_some_and(|home| home.join(path.as_str()).exists()) =>
                {
                    messages.push(format!("the file {location} does not exist"));
                }
                _ => {}
            }
        }
        variables.retain(|name| env::var_os(name).is_none());
        messages.extend(variables.iter().map(|name| format!("the variable {name} is not set")));
        Ok(messages)
    }
}
