//! `alibi why`: parses a query and evaluates it against the policy.

use std::fmt;

use alibi_schemas::manifest::ApplicationProtocol;
use alibi_schemas::text::escape_control_characters;
use serde::Serialize;

use crate::access_map::resolve_path;
use crate::network::{Host, is_method};
use crate::{ConnectionAttempt, FileOperation, Policy, PolicyDecision};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QueryExplanation<'a> {
    /// The parsed query, with control characters escaped.
    pub question: String,
    #[serde(flatten)]
    pub decision: PolicyDecision<'a>,
    /// The credentials that may be sent with an allowed request.
    pub credentials: Vec<&'a str>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "cannot parse the query `{}`; try a path, `write PATH`, `exec PATH`, `GET URL` or `HOST:PORT`",
    escape_control_characters(.0)
)]
pub struct QueryParseError(String);

const OPERATIONS: [(&str, FileOperation); 3] = [
    ("read", FileOperation::Read),
    ("write", FileOperation::Write),
    ("exec", FileOperation::Execute),
];

impl Policy {
    /// Evaluates `query`. An ambiguous query, such as a bare path, yields one explanation for each
    /// interpretation.
    pub fn explain_query(&self, query: &str) -> Result<Vec<QueryExplanation<'_>>, QueryParseError> {
        let query = query.trim();
        let (verb, subject) = query.split_once(' ').unwrap_or((query, ""));
        let method = verb.to_ascii_uppercase();
        let subject = subject.trim();
        let operation = OPERATIONS.into_iter().find(|(name, _)| {
            verb.eq_ignore_ascii_case(name) || *name == "exec" && method == "EXECUTE"
        });
        let explanations = match (operation, method.as_str()) {
            _ if query.is_empty() => None,
            (Some(_), _) if subject.is_empty() => None,
            (Some(operation), _) => Some(vec![self.explain_file_access(operation, subject)]),
            _ if verb.contains("://") => {
                self.explain_request("GET", query).map(|explanation| vec![explanation])
            }
            (_, "RESOLVE") if !subject.is_empty() => Some(vec![self.explain_dns_query(subject)]),
            (_, "CONNECT") if !subject.is_empty() => {
                self.explain_connection(subject).map(|explanation| vec![explanation])
            }
            _ if subject.contains("://") || is_method(verb) && !subject.is_empty() => {
                self.explain_request(&method, subject).map(|explanation| vec![explanation])
            }
            _ => self.explain_bare_query(query),
        };
        explanations.ok_or_else(|| QueryParseError(query.into()))
    }

    fn explain_bare_query(&self, subject: &str) -> Option<Vec<QueryExplanation<'_>>> {
        let first_word = subject.split(' ').next()?;
        if first_word.contains(':') && !first_word.contains('/') {
            return self.explain_connection(subject).map(|explanation| vec![explanation]);
        }
        // This is more likely a mistyped verb than a path with a space, which can be written as
        // `./a b`.
        if first_word != subject && !first_word.contains('/') {
            return None;
        }
        let mut explanations = Vec::new();
        // `agent.sh` and `example.com` have the same syntax, so use the manifest to disambiguate.
        if subject.contains('.')
            && matches!(Host::parse(subject), Some(Host::Name(_)))
            && !self.manifest.workspace.contains_key(subject)
        {
            explanations.push(self.explain_dns_query(subject));
        }
        if explanations.iter().all(|explanation| !explanation.decision.allowed) {
            explanations.splice(
                ..0,
                OPERATIONS.map(|operation| self.explain_file_access(operation, subject)),
            );
        }
        Some(explanations)
    }

    fn explain_file_access(
        &self,
        (verb, operation): (&str, FileOperation),
        path: &str,
    ) -> QueryExplanation<'_> {
        let absolute_path = resolve_path(path, &self.user().home);
        QueryExplanation::new(
            format!("{verb} {}", absolute_path.display()),
            self.check_file_access(operation, path),
        )
    }

    fn explain_dns_query(&self, name: &str) -> QueryExplanation<'_> {
        QueryExplanation::new(format!("resolve {name}"), self.network.check_dns_query(name))
    }

    fn explain_connection(&self, subject: &str) -> Option<QueryExplanation<'_>> {
        let (authority, program) = split_program(subject);
        let (host, port) = split_host_and_port(authority)?;
        let route = self.network.check_connection(ConnectionAttempt {
            host,
            port: port?,
            program,
            protocol: None,
        });
        let decision = route.map_or_else(|denial| denial, |route| route.decision);
        Some(QueryExplanation::new(format!("connect {subject}"), decision))
    }

    /// Parses the URL by hand, because a URL library would normalize `..` before the policy
    /// evaluates it.
    fn explain_request(&self, method: &str, subject: &str) -> Option<QueryExplanation<'_>> {
        let (url, program) = split_program(subject);
        let (scheme, rest) = url.split_once("://").unwrap_or(("https", url));
        let (protocol, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "https" | "wss" => (ApplicationProtocol::Https, 443),
            "http" | "ws" => (ApplicationProtocol::Http, 80),
            _ => return None,
        };
        let rest = rest.split('#').next()?;
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (host, port) = split_host_and_port(authority)?;
        let port = port.unwrap_or(default_port);
        let connection = ConnectionAttempt { host, port, program, protocol: Some(protocol) };
        let target = format!("/{}", target.trim_prefix('/'));
        let query = format!("{method} {subject}");
        Some(match self.network.check_listed_request(connection, method, &target) {
            Ok(request) => {
                let decision = request.to_decision();
                QueryExplanation {
                    credentials: request.credentials,
                    ..QueryExplanation::new(query, decision)
                }
            }
            Err(denial) => QueryExplanation::new(query, denial),
        })
    }
}

fn split_program(subject: &str) -> (&str, Option<&str>) {
    subject
        .split_once(" by ")
        .map_or((subject, None), |(target, program)| (target.trim(), Some(program.trim())))
}

fn split_host_and_port(authority: &str) -> Option<(&str, Option<u16>)> {
    match authority.rsplit_once(':') {
        _ if authority.is_empty() => None,
        Some((host, port)) if !authority.ends_with(']') => Some((host, Some(port.parse().ok()?))),
        _ => Some((authority, None)),
    }
}

impl<'a> QueryExplanation<'a> {
    fn new(query: String, decision: PolicyDecision<'a>) -> Self {
        Self {
            question: escape_control_characters(&query).into(),
            decision,
            credentials: Vec::new(),
        }
    }
}

impl fmt::Display for QueryExplanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.question, self.decision)?;
        for name in &self.credentials {
            write!(f, "\n  The request may include the credential {name}.")?;
        }
        Ok(())
    }
}
