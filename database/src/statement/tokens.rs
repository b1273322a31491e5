//! Tokenizes SQL with PostgreSQL's scanner.

use std::ops::Range;

use pg_query::protobuf::Token;

pub struct SqlToken<'a> {
    pub kind: Token,
    pub text: &'a str,
    /// The byte offset of `text` in the source.
    pub offset: usize,
}

impl SqlToken<'_> {
    /// Returns whether the token is the keyword, unquoted name or operator `text`.
    pub fn matches(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn span(&self) -> Range<usize> {
        self.offset..self.offset + self.text.len()
    }
}

/// Returns the tokens of `sql`, except comments.
pub fn tokenize_sql(sql: &str) -> pg_query::Result<Vec<SqlToken<'_>>> {
    // The appended `;` avoids an empty result, for which pg_query builds a slice from a null pointer.
    let mut scanned_tokens = pg_query::scan_tokens(&format!("{sql}\n;"))?;
    scanned_tokens.pop();
    let tokens = scanned_tokens.into_iter().map(|token| {
        let offset = token.start as usize;
        // libpg_query reports no valid end for a Unicode-escaped token.
        let text = sql.get(offset..token.end as usize).or(sql.get(offset..)).unwrap_or_default();
        SqlToken { kind: token.token(), text, offset: offset.min(sql.len()) }
    });
    Ok(tokens.filter(|token| !matches!(token.kind, Token::SqlComment | Token::CComment)).collect())
}

/// Returns a key that is equal for two queries that differ only in their literals.
pub fn compute_fingerprint(tokens: &[SqlToken<'_>]) -> Vec<u8> {
    let mut fingerprint = Vec::with_capacity(128);
    for token in tokens {
        match token.kind {
            Token::Iconst | Token::Fconst => fingerprint.push(b'0'),
            Token::Sconst => fingerprint.push(b'\''),
            _ => fingerprint.extend_from_slice(token.text.as_bytes()),
        }
        fingerprint.push(0);
    }
    fingerprint
}
